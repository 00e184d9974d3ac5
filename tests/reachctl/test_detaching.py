import threading


def test_a_detached_call_is_shown_waited_for_and_cancelled(ctl, register, agent):
    release = threading.Event()
    agent.behaviour = lambda call: (release.wait(30), call.reply(call.body))
    register("slow", offering={"effects": "read_only"})
    kept, dropped = (
        ctl("call", "slow", "--detach", "-d", '{"n": 9007199254740993}').out.strip() for _ in "12"
    )

    assert ctl("task", kept).out == "running\n"
    assert ctl("task", kept, "--wait", "--timeout", "50ms").status == 6
    assert ctl("task", dropped, "--cancel", "-o", "json").json()["status"] == "cancelled"
    release.set()
    assert ctl("task", kept, "--wait").json() == {"n": 2**53 + 1}
    assert ctl("task", kept).out.startswith("succeeded\n{")
    assert "cancelled" in ctl("task", dropped, "--wait").err


def test_what_names_no_task_or_agent_is_refused(ctl):
    assert ctl("call", "nobody", "--detach").status == 3
    assert ctl("task", "0" * 32, "--wait").status == 3
    assert ctl("task", "../agents").status == 2
    assert ctl("task", "a", "--wait", "--cancel").status == 2
    assert "conversation" in ctl("call", "--conversation", "made up").err
