"""Programs that retrieve before they generate: retriever spans, and embedding requests."""

import json
import os
from dataclasses import dataclass
from urllib.request import urlopen

import pytest
from google import genai
from msgspec.structs import replace
from openai import OpenAI
from pydantic import BaseModel

from spanreplay.guard import replayable
from spanreplay.recording.attachments import Retrieval, RetrievedDocument
from spanreplay.recording.native import write_trace
from spanreplay.recording.read import read_trace
from spanreplay.replay import Replay
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.project.manual import ROOT, blocks
from tests.support.own_code import why
from tests.support.recordings import MODEL, PROMPT, agent, says
from tests.support.staged import reply, staged
from tests.support.stand_in import Answer

QUESTION = "Is it loud?"
TEXTS = ["The limit is 35 dB.", "Pumps hum.", "Boilers cost more."]
QUOTED = f"{TEXTS[0]}\n- {TEXTS[1]}"
DOCUMENTS = tuple(RetrievedDocument(content=text, id=f"d{n}", metadata={"page": n}) for n, text in enumerate(TEXTS))
SEARCH = Retrieval(kind="retrieval", name="Index", query=QUESTION, documents=DOCUMENTS)
SMALL = "text-embedding-3-small"
VECTOR = [0.5, -0.25]
EMBEDDING = Retrieval(
    kind="embedding", name="embed", model=SMALL, documents=(RetrievedDocument(content=QUESTION, vector=(*VECTOR,)),)
)


def recorded(*retrievals):
    recording = staged(agent(says("No."), input=f"{QUESTION}\n- {QUOTED}")).recording
    return Replay(replace(recording, retrievals=retrievals)).fork()


def answer(quoted=QUOTED, prompt=PROMPT):
    turns = [{"role": "system", "content": prompt}, {"role": "user", "content": f"{QUESTION}\n- {quoted}"}]
    return OpenAI().chat.completions.create(model=MODEL, messages=turns)


def after(first):
    """A program that calls `first` and then the model, and returns what `first` gave."""

    def program(_):
        found = first()
        answer()
        return found

    return program


@pytest.mark.parametrize(("prompt", "verdict"), [(PROMPT, "identical"), ("Be brief.", "diverged")])
def test_the_manuals_recipe(model, prompt, verdict):
    (recipe,) = blocks(ROOT / "docs/guards.md", "python")
    exec(recipe, names := {})  # its function cannot run here, since there is no module `index`
    result = rerun_callable(recorded(SEARCH), lambda _: answer("\n- ".join(names["retrieve"](QUESTION)[:2]), prompt))
    assert (result.verdict, result.tested.tools_served, model.requests) == (verdict, 1, []), why(result)
    assert verdict == "identical" or "step 1" in why(result)


class LangChainDocument(BaseModel):
    page_content: str
    metadata: dict = {}


class LlamaIndexNode(BaseModel):
    text: str = ""
    id_: str = ""


@dataclass
class HaystackDocument:
    id: str
    content: str
    meta: dict


@pytest.mark.parametrize(
    ("kind", "first"),
    [
        (list[LangChainDocument], LangChainDocument(page_content=TEXTS[0], metadata={"page": 0})),
        (list[LlamaIndexNode], LlamaIndexNode(text=TEXTS[0], id_="d0")),
        (list[HaystackDocument], HaystackDocument("d0", TEXTS[0], {"page": 0})),
        (list[str] | None, TEXTS[0]),
        (list[dict], {"content": TEXTS[0], "id": "d0", "metadata": {"page": 0}}),
    ],
)
def test_documents_come_in_the_declared_type(kind, first):
    @replayable(name="Index")
    def search(query: str, top_k: int = 3) -> kind: ...

    result = rerun_callable(recorded(SEARCH), after(lambda: search(QUESTION)))
    assert (result.verdict, len(result.returned), result.returned[0]) == ("identical", 3, first)


def test_a_function_of_text_gets_what_the_prompt_quoted():
    @replayable(replay_class="read_only")
    def background(question: str) -> str: ...

    assert rerun_callable(recorded(SEARCH), after(lambda: background(QUESTION))).returned == QUOTED


def test_documents_that_do_not_fit_fail_the_run():
    @replayable(name="Index")
    def search(query: str) -> list[int]: ...

    result = rerun_callable(recorded(SEARCH), after(lambda: search(QUESTION)))
    assert result.verdict == "failed"
    assert "are no list[int]" in result.error


@pytest.mark.parametrize(
    ("guard", "query", "retrieval"),
    [
        ({"name": "Index"}, "Is it cheap?", SEARCH),
        ({"name": "log_question"}, QUESTION, SEARCH),
        ({"name": "Index"}, QUESTION, Retrieval(kind="retrieval", name="Index")),
    ],
    ids=["another query", "a function with side effects", "a span without content"],
)
def test_any_other_call_gets_no_documents(guard, query, retrieval):
    search = replayable(lambda query: pytest.fail("it ran"), **guard)
    result = rerun_callable(recorded(retrieval), after(lambda: search(query)))
    assert (result.verdict, result.tested.tools_served) == ("diverged", 0)


def test_live_tools_and_a_stub_go_before_the_recorded_documents():
    search = replayable(lambda query: "fresh", name="Index", replay_class="read_only")
    program = after(lambda: search(QUESTION))
    assert rerun_callable(recorded(SEARCH), program, live_tools=True).returned == "fresh"
    assert rerun_callable(recorded(SEARCH).with_tool_stub("Index", "none"), program, mode="recorded").returned == "none"


def embed(text=QUESTION, **options):
    return OpenAI().embeddings.create(**{"model": SMALL, "input": [text]} | options).data[0].embedding


def embed_with_gemini():
    with genai.Client(api_key="dummy") as client:
        return client.models.embed_content(model=SMALL, contents=QUESTION).embeddings[0].values


def embed_with_titan():
    url = f"{os.environ['AWS_ENDPOINT_URL_BEDROCK_RUNTIME']}/model/{SMALL}/invoke"
    with urlopen(url, json.dumps({"inputText": QUESTION}).encode()) as response:
        return json.load(response)["embedding"]


@pytest.mark.parametrize("ask", [embed, lambda: embed(encoding_format="float"), embed_with_gemini, embed_with_titan])
def test_embeddings_are_served_from_the_trace(model, ask):
    result = rerun_callable(recorded(EMBEDDING), after(ask))
    assert (result.verdict, result.returned, model.requests) == ("identical", VECTOR, []), why(result)


@pytest.mark.parametrize("other", [{"text": "Is it cheap?"}, {"model": "large"}, {"dimensions": 3}, {"input": [1, 2]}])
def test_another_embedding_diverges_in_recorded_mode(live, other):
    result = rerun_callable(recorded(EMBEDDING), after(lambda: embed(**other)))
    assert (result.verdict, live.seen) == ("diverged", [])
    assert "--mode live" in why(result)


def test_without_vectors_it_says_what_to_guard(live):
    result = rerun_callable(recorded(SEARCH), after(embed))
    assert (result.verdict, live.seen) == ("failed", [])
    assert '@replayable(name="Index", replay_class="read_only")' in result.error


@pytest.mark.parametrize(
    ("caps", "sent"), [({}, 2), ({"max_cost": 1}, 2), ({"max_calls": 1}, 1), ({"max_cost": 1e-9}, 0)]
)
def test_a_live_mode_forwards_embeddings_within_the_budget(live, caps, sent):
    vectors = Answer(body={"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 3}})
    live.answers = [lambda seen: vectors if seen.path == "/embeddings" else reply("No.")]
    result = rerun_callable(recorded(), after(lambda: embed("a") + embed("b")), mode="live", **caps)
    assert [seen.body["input"] for seen in live.seen] == [["a"], ["b"]][:sent]
    assert (result.verdict, result.returned) == (("identical", [1.0, 1.0]) if sent == 2 else ("failed", None))
    assert not any("no model was called" in notice for notice in result.notices)


@pytest.mark.parametrize("vector", [VECTOR, "AAAAPwAAgL4="], ids=["numbers", "base64"])
def test_a_stored_rerun_holds_what_it_was_given_and_replays_in_turn(live, vector):
    live.answers = [Answer(body={"data": [{"embedding": vector}]})]
    search = replayable(lambda query: pytest.fail("it ran"), name="Index")
    program = after(lambda: (search(QUESTION), embed(), embed("new")))
    first = rerun_callable(recorded(SEARCH, EMBEDDING), program, mode="live")

    second = rerun_callable(Replay(read_trace(write_trace(first.recording))).fork(), program)

    assert (second.verdict, second.returned, len(live.seen)) == ("identical", first.returned, 1), why(second)
    assert second.returned[1:] == (VECTOR, VECTOR)
