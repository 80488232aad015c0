import json
import os
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import httpx2
import pytest

from tests.support.console import Site

pytestmark = pytest.mark.subprocess


def test_the_demo_replays_byte_for_byte_and_can_keep_its_runs(command, cli, tmp_path):
    meddling = {"OTEL_SDK_DISABLED": "true", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "5", "HTTP_PROXY": "not a proxy"}
    kept = tmp_path / "kept.db"

    done = command("demo", "--json", "--keep", kept, env=os.environ | meddling)
    again = cli("demo", "--keep", kept)

    replay, fork = done.json["replay"], done.json["fork"]
    assert (done.status, done.err) == (0, "")
    assert (replay["output"], replay["model_calls"], replay["tool_runs"]) == (done.json["output"], 0, 0)
    assert (fork["verdict"], fork["output"], fork["tool_runs"]) == ("diverged", "I have refunded order A-1203.", 0)
    assert again.status == 0
    assert again.out.startswith("The model in this demo is a script")
    assert "The cause is the result of step 2.2." in again.out
    assert len(cli("conversations", "--store", kept, "--json").json) == 2
    assert not Path(os.environ["SPANREPLAY_STORE"]).exists()


def test_the_demos_console_has_sample_runs_and_forks_live_with_none_of_the_users_keys(model):
    program = Path(sys.executable).with_name("spanreplay")
    with subprocess.Popen([program, "demo", "--serve", "--json"], stdout=subprocess.PIPE, text=True) as process:
        try:
            facts = json.loads("".join(takewhile(lambda line: line != "}\n", process.stdout)) + "}")
            with httpx2.Client(base_url=facts["http_endpoint"], follow_redirects=True, trust_env=False) as client:
                site = Site(None, None, client)
                runs = site.get("/")
                blame = client.get("/experiments/refused-refund")
                chat = site.get("/", q="conversation:conv-2041")
                fix = site.get(chat.link("prompt"))
                tracker = runs.link("tracker").rpartition("/")[2]
                comparison = site.rerun(tracker, 7, prompt="Check at most 3 times.")
                front_desk = site.get(runs.link("front-desk"))
                other_maker = site.rerun(tracker, 7, model="claude-haiku-4-5")
        finally:
            process.terminate()

    assert chat.texts(".chat-rerun .strong") == ["prompt", "no change"]  # and none of the blame's
    assert fix.texts("h1") == ["✗Diverged at step 3.1"]
    assert runs.texts("td.outcome").count("error") == 2
    assert "[archived] Refunds" in blame.text
    assert "agent billing · answered" in [text.replace("agent", "agent ") for text in front_desk.texts(".what")]
    assert "still on its way" in comparison.texts(".first")[0]
    assert "speaks only OpenAI's Chat API" in other_maker.texts(".notice.bad")[0]
    assert model.requests == []
    assert process.returncode == 0
    assert not Path(facts["store"]).exists()
