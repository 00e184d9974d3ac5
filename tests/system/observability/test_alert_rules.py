import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.harness.programs import program
from tests.system.observability.prometheus import CHART, DASHBOARD, RULES, installed

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("alert_cases.yaml")


def test_promtool_sees_each_alert_fire_and_stay_quiet():
    done = subprocess.run([installed("promtool"), "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    [group] = yaml.safe_load(RULES.read_text())["groups"]
    checks = [
        one for case in yaml.safe_load(CASES.read_text())["tests"] for one in case.get("alert_rule_test", ())
    ]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in group["rules"] if "alert" in rule}


def test_the_chart_ships_the_same_rules_and_dashboard_when_asked():
    def rendered(*flags):
        command = [program("helm", "kubernetes-helm"), "template", "reach", CHART, *flags]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return {one["metadata"]["name"]: one for one in yaml.safe_load_all(text) if one}

    wanted = rendered(
        "--set=prometheusRule.enabled=true,prometheusRule.labels.a=b,grafanaDashboard.enabled=true"
    )
    rules, dashboard = wanted["reach-rules"], wanted["reach-dashboard"]

    assert wanted.keys() - rendered().keys() == {"reach-rules", "reach-dashboard"}
    assert (rules["spec"], rules["metadata"]["labels"]["a"]) == (yaml.safe_load(RULES.read_text()), "b")
    assert json.loads(dashboard["data"]["agent-reach.json"]) == json.loads(DASHBOARD.read_text())
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
