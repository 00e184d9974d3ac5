import json
import socket
import threading
from typing import Annotated

import httpx
import pytest
import uvicorn
import yaml
from fastapi import FastAPI, Form, Header, HTTPException, Query, UploadFile
from jsonschema_rs import is_valid
from pydantic import BaseModel

from tests.harness.waiting import wait_for

shop = FastAPI(title="Pet Shop", description="Sells pets.\n\nAnd trees.")


class Category(BaseModel):
    name: str
    children: list["Category"] = []


@shop.get("/pets/{pet}", operation_id="get_pet")
def get_pet(
    pet: int, tag: Annotated[list[str] | None, Query()] = None, x_shop: Annotated[str, Header()] = "main"
):
    """Look up one pet."""
    if not pet:
        raise HTTPException(404, "No such pet")
    return [pet, tag, x_shop]


@shop.put("/trees/{tree}", operation_id="put_tree")
def put_tree(tree: str, root: Category):
    return [tree, root]


@shop.patch("/categories/{name}", operation_id="rename")
def rename(name: str, to: Category):
    return [name, to.name]


@shop.post("/login", operation_id="login")
def login(user: Annotated[str, Form()]):
    return user


@shop.post("/photos")
def upload(photo: UploadFile):
    return photo.size


OLD = """\ufeff
openapi: 3.0.3
info: {title: Old, version: 2}
servers: [{url: "http://127.0.0.1:{port}/v2", variables: {port: {default: 9}}}]
paths:
  /nodes/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    head: {responses: {200: {description: OK}}}
    delete: {parameters: [{$ref: "other.yaml#/Force"}]}
    post:
      parameters:
        - {name: id, in: query, explode: false, schema: {type: array}}
        - {name: Idempotency-Key, in: header, required: true}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
components:
  parameters:
    Id: {name: id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
  schemas:
    Unused: {type: string}
    Node:
      required: [serial, nullable]
      properties:
        serial: {type: integer, readOnly: true}
        nullable: {type: string, nullable: true, default: {$ref: data}}
        next: {$ref: "#/components/schemas/Node"}
""".replace("\n", "\r\n")


@pytest.fixture
def service():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(shop, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.mark.usefixtures("agent")
def test_a_fastapi_service_is_called_by_its_own_description(ctl, service, tmp_path):
    def call(capability, **payload):
        return ctl("call", "pet_shop", capability, "-d", json.dumps(payload))

    (tmp_path / "api.json").write_bytes(httpx.get(f"{service}/openapi.json", trust_env=False).content)
    done = ctl("register", "--openapi", tmp_path / "api.json", "--endpoint", service, "-o", "json")
    assert "Left out POST /photos: Its body is multipart/form-data" in done.err
    offered = done.json()["agents"][0]["capabilities"]
    assert [one["effects"] for one in offered] == ["read_only", "unsafe", "unsafe", "unsafe"]
    assert offered[0]["description"] == "Get Pet\nLook up one pet."
    assert "Sells pets. And trees." in ctl("describe", "pet_shop").out

    assert call("get_pet", pet=2**53 + 1).json() == [2**53 + 1, None, "main"]
    assert call("get_pet", pet=1, tag=["a&b", "猫"], **{"x-shop": "east"}).json() == [
        1,
        ["a&b", "猫"],
        "east",
    ]
    tree = {"name": "a", "children": [{"name": "b", "children": []}]}
    assert call("put_tree", tree="猫 ?#%", **tree).json() == ["猫 ?#%", tree]
    assert call("rename", name="old", body={"name": "new"}).json() == ["old", "new"]
    assert call("login", user="a=b&猫").json() == "a=b&猫"

    assert "No such pet" in call("get_pet", pet=0).err
    assert "children.0.name" in call("put_tree", tree="t", name="a", children=[{}]).err
    assert [call("get_pet", pet=1, tags=[]).status, call("put_tree", tree="a/b", name="a").status] == [2, 2]


def test_a_3_0_description_is_printed_as_a_document_with_no_mesh(reachctl, tmp_path):
    (tmp_path / "api.yaml").write_text(OLD)
    done = reachctl(
        "register", "--openapi", tmp_path / "api.yaml", "--name", "n", "--credential", "c", "--dry-run"
    )
    document = yaml.safe_load(done.out)
    assert [document[key] for key in ("name", "endpoint", "credential")] == [
        "n",
        "http://127.0.0.1:9/v2",
        "c",
    ]
    assert "Left out DELETE /nodes/{id}: `other.yaml#/Force` is not in this file" in done.err
    head, post = document["capabilities"]
    assert (head["name"], head["effects"]) == ("head_nodes_id", "read_only")
    assert post["http"] == {"method": "POST", "path": "/nodes/{id}?id={query_id?}", "body": "body?"}
    schema = post["input_schema"]
    assert list(schema["$defs"]) == ["Node"]
    assert is_valid(
        schema, {"id": 1, "query_id": "1,2", "body": {"nullable": None, "next": {"nullable": "a"}}}
    )
    assert not is_valid(schema, {"id": 0})
    assert not is_valid(schema, {"id": 1, "body": {"nullable": None, "next": {}}})

    (tmp_path / "agent.yaml").write_text(done.out)
    assert reachctl("register", "-f", tmp_path / "agent.yaml", "--dry-run").status == 0
    chosen = reachctl(
        "register", "--openapi", tmp_path / "api.yaml", "--only", "head_*", "--dry-run", "-o", "json"
    )
    assert chosen.json()["capabilities"] == [head]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not OpenAPI 3.0 or 3.1"),
        ("swagger: '2.0'", "Convert Swagger 2"),
        ("{openapi: 3.1.0, paths: []}", "invalid at `paths`"),
        ("{openapi: 3.1.0}", "--name"),
        ("{openapi: 3.1.0, info: {title: t}, servers: [{url: /v1}]}", "--endpoint"),
        (OLD.replace("Id: {name", "Id: {$ref: '#/components/parameters/Id', name"), "refers only to itself"),
        (OLD.replace("    Id:", "    Other:"), "refers to nothing"),
    ],
    ids=range(7),
)
def test_a_description_that_cannot_be_used_says_why(reachctl, tmp_path, text, said):
    (tmp_path / "api.yaml").write_text(text)
    done = reachctl("register", "--openapi", tmp_path / "api.yaml", "--dry-run")
    assert (done.status, done.out) == (2, "")
    assert said in done.err
