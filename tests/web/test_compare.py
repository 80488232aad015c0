from spanreplay.replay import Replay
from spanreplay.wording.figures import dollars_apart
from tests.support.recordings import asks, call, run, says
from tests.support.stored import store_corpus, store_recording


def test_changed_arguments_and_words_are_marked(site):
    original = store_recording(run(asks(call("refund", amount=129.5)), says("We refunded all of it.")))
    other = store_recording(run(asks(call("refund", amount=64.75)), says("We refunded half of it.", tokens=(50, 20))))

    page = site.get("/compare", original=original[:8], rerun=f" {other[:8]} ")

    assert (page.texts(".first del"), page.texts(".first ins")) == (["129.5"], ["64.75"])
    assert (page.texts(".texts del"), page.texts(".texts ins")) == (["all"], ["half"])
    assert page.texts(".totals .change")[0] == "-50 (-25%)"
    assert "Answer changed" in site.get(page.path, ignore="amount").texts("h1")[0]
    assert "nothing to compare" in site.get(page.path, ignore="*").text


def test_two_costs_that_are_close_are_told_apart():
    assert list(map(dollars_apart(0.000332, 0.000326), (0.000332, 0.000326, 6e-6))) == [
        "$0.000332",
        "$0.000326",
        "$0.000006",
    ]
    assert dollars_apart(12.5, 3.25)(9.25) == "$9.25"


def test_a_dropped_decision_is_shown_beside_what_was_done_instead(site):
    original = store_recording(run(asks(call("refund", amount=1)), says("Done.")))

    page = site.get(f"/compare/{original}/{store_recording(run(says('I cannot.')))}")

    assert page.texts(".first .instead") == ["“I cannot.”"]


def test_a_long_run_is_folded_around_its_difference_and_names_its_sources(site):
    page = site.rerun(store_corpus("langgraph-openinference/long"), 50, result="lost")

    folds = ["47 steps with no difference", "29 steps with no difference, on stale answers"]
    assert page.texts(".stretch summary") == folds
    assert page.texts(".after .source")[49:52] == ["recorded", "override", "stale"]
    assert "makes no regression case: step 51 is stale" in page.text
    assert site.get(f"/runs/{page.path.rpartition('/')[2]}/case").status == 422


def test_the_family_is_a_tree(site):
    original = store_corpus("langgraph-openinference/refund")
    replay = Replay.load(original, site.store)
    edited = replay.fork_at(4).modify_state(result="refused").rerun(mode="recorded").trace_id
    replay.rerun()
    grandchild = Replay.load(edited, site.store).rerun().trace_id

    page = site.get(f"/compare/{edited}/{grandchild}")

    assert page.texts(".member-title") == ["original", "result of step 4 from step 4", "no change", "no change"]
    assert [member.attributes["href"] for member in page.all(".rerun-tree ul ul .member")] == [page.path]
    assert page.texts(".member .bad") == ["✗ diverged at step 4"]


def test_a_downloaded_case_passes_in_a_suite(live_site, cli, tmp_path):
    page = live_site.rerun(store_corpus("langgraph-openinference/refund"), 3, prompt="POLICY: no refunds.")

    download = live_site.client.get(page.link("Download case"))

    name = download.headers["content-disposition"].partition("attachment; filename*=UTF-8''")[2]
    (folder := tmp_path / "cases").mkdir()
    (folder / name).write_bytes(download.content)
    assert "POLICY: no refunds." in download.text
    assert cli("suite", "run", folder, "--mode", "live", "--json").json["passed"] == 1


def test_a_case_with_a_likely_secret_is_downloaded_only_after_a_warning(site):
    page = site.get(f"/runs/{store_recording(run(says('Use password=hunter2hunter2.')))}/case")

    assert "a password or token" in page.texts(".notice")[0]
    assert "hunter2" not in page.text
    assert "hunter2" in site.client.get(page.link("Download it as it is")).text


def test_a_run_without_content_cannot_be_compared(site):
    hidden = store_corpus("langgraph-openinference/no_content")

    assert site.get(f"/compare/{hidden}/{hidden}").status == 422


def test_a_forks_read_only_tools_reach_its_comparison(site):
    page = site.rerun(store_corpus("pydantic-ai/refund"), 4, result="refused", read_only="lookup_*, get_*")

    assert page.texts(".effects")[0].endswith("know nothing of the change · 1 effect")
    assert page.texts(".after-edit")[0].startswith("After the edit at step 4, no decision could change")


def test_effects_follow_the_form_and_go_into_the_case(site):
    original = store_recording(run(asks(call("get_order")), asks(call("refund", amount=5)), says("Done.")))
    other = store_recording(run(asks(call("refund", amount=5)), says("Done.")))
    path = f"/compare/{original}/{other}"

    assert site.get(path).texts(".effect-changes p") == ["dropped get_order()"]

    page = site.get(path, read_only="get_*", by="effects")
    assert "Took another path to the same effects" in page.texts("h1")[0]
    assert page.texts(".effect-changes") == []

    refund = store_corpus("pydantic-ai/refund")
    assert "by: effects read_only: - get_*" in " ".join(
        site.get(f"/runs/{refund}/case", read_only="get_*", by="effects").text.split()
    )


def test_fields_to_ignore_may_have_commas_between_them_and_a_wrong_one_keeps_the_page(site):
    one, other = (store_recording(run(asks(call("send", id=n, at=n)), says("Sent."))) for n in (1, 2))

    for typed in ("id at", "id,at", " id, at,", "id; at"):
        assert site.get(f"/compare/{one}/{other}", ignore=typed).texts("h1") == ["✓Identical"]
    refused = site.get(f"/compare/{one}/{other}", ignore="id, a..t")
    assert (refused.status, refused.all("form.judging")[0].values()["ignore"]) == (400, "id, a..t")
    assert "Cannot ignore 'a..t'" in refused.texts(".notice.bad")[0]
