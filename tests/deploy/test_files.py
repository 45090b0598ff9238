"""examples/deploy, checked with each file's own tool and against a running gateway."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gateway.cli.worker import OVERTIME_SECONDS
from gateway.http.api import MAX_DRAIN_DELAY_SECONDS
from tests.accounts.support import BillingServer, chat
from tests.support import ROOT, eventually

DEPLOY = ROOT / "examples/deploy"


def tool(name, *arguments, env=None):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, env=env or {})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def queries():
    [group] = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    found = [*group["rules"], *(target for panel in panels for target in panel["targets"])]
    return [each["expr"].replace("$__rate_interval", "1m") for each in found]


def test_every_query_names_metrics_and_labels_that_the_gateway_has(app, serve):
    app.upstream("m", serve(BillingServer().app).url)
    server = serve(app)
    server.events("/responses", model="m", input="slow")
    text = eventually(lambda: "route=" in (text := server.http.get("/metrics").text) and text)
    families = text_string_to_metric_families(text)
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for query in queries():
        named = re.findall(r"(\w+) *(?:=~|!~|!=|=)\"", query)
        named += [name for group in re.findall(r"by \((.*?)\)", query) for name in group.split(", ")]
        for metric in re.findall(r"gateway_\w+", query):
            assert set(named) <= labels[metric], query


def test_every_alert_fires_when_it_should_and_every_query_parses(tmp_path):
    tool("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml"))
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries())]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    tool("promtool", "check", "rules", tmp_path / "rules.yaml")


@pytest.mark.slow
def test_the_charts_pod_serves_and_its_probes_and_grace_period_fit_the_drain(spawn, tmp_path):
    values = ["--set", "image=gateway:1,podMonitor=true,drain=40"]
    home = {"HOME": str(tmp_path)}
    tool("helm", "lint", "--strict", DEPLOY / "chart", *values, env=home)
    rendered = yaml.safe_load_all(tool("helm", "template", "ai", DEPLOY / "chart", *values, env=home))
    objects = {each["kind"]: each for each in rendered}
    template = objects["Deployment"]["spec"]["template"]
    [container] = template["spec"]["containers"]
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert template["spec"]["terminationGracePeriodSeconds"] > 40 + OVERTIME_SECONDS
    readiness = container["readinessProbe"]
    assert readiness["periodSeconds"] * (readiness["failureThreshold"] + 1) < MAX_DRAIN_DELAY_SECONDS

    (tmp_path / "gateway.toml").write_text(objects["ConfigMap"]["data"]["gateway.toml"])
    command, *arguments = (word.replace("/etc/gateway", str(tmp_path)) for word in container["args"])
    assert command == "serve"
    server = spawn(*arguments, "--fast", env={"GATEWAY_API_KEY": "k"})
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200
    assert chat(server.with_key("k"), "simulated").status_code == 200


def test_the_compose_file_is_valid_and_waits_for_the_drain(tmp_path):
    env = {"HOME": str(tmp_path), "POSTGRES_PASSWORD": "p", "GATEWAY_API_KEY": "k", "PATH": os.defpath}
    tool("docker-compose", "--file", DEPLOY / "compose.yaml", "config", env=env)
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gateway"]
    grace, drain = service["stop_grace_period"].removesuffix("s"), service["environment"]["GATEWAY_DRAIN"]
    assert int(grace) > int(drain) + OVERTIME_SECONDS
