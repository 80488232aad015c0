from spanreplay.catalog.conversations import conversations_with_id
from spanreplay.replay import find_conversations
from tests.support.exports import hex_id
from tests.support.finding import add_run, numbers
from tests.support.recordings import as_rerun, asks, call, run, says


def test_a_conversation_is_listed_whole_when_one_turn_matches(cli, store):
    add_run(store, 1, run(says("Hello."), input="Hi."), conversation="a", user="ann")
    add_run(store, 9, run(asks(call("refund", error="No")), says("Sorry.")), minute=2, conversation="a")
    add_run(store, 3, run(says("Bye.")), conversation="a", user="ann")
    add_run(store, 4, run(says("Other.")), conversation="b", user="bob")
    add_run(store, 5, run(says("Alone.")))
    add_run(store, 6, as_rerun(run(says("Again.")), parent_trace_id=hex_id(1)), conversation="a", user="ann")
    add_run(store, 7, as_rerun(run(says("Again.")), parent_trace_id=hex_id(1)), conversation="new", user="ann")

    assert [each["conversation_id"] for each in cli("conversations", "--json").json] == ["b", "a"]
    [found] = cli("conversations", "--json", "--tool", "refund").json

    assert numbers(found["trace_ids"]) == [1, 9, 3]
    assert (found["user_id"], found["turn_count"], found["failed_turns"]) == ("ann", 3, 1)
    assert (found["input_preview"], found["output_preview"]) == ("Hi.", "Bye.")
    assert [each.conversation_id for each in find_conversations(store=store, reruns=True)] == ["new"]
    assert "raise --limit" in cli("conversations", "--limit", "1").out
    assert "No conversation" in cli("conversations", "--user", "nobody").out


def test_an_id_that_repeats_across_services_and_users_means_several_conversations(local):
    for number, service, user in ((1, "shop", "ann"), (2, "shop", "bob"), (3, "bank", "ann"), (4, "shop", "ann")):
        add_run(local, number, run(says("Hi.")), service=service, conversation="1", user=user)
    add_run(local, 5, run(says("Hi.")), conversation="1")

    def meant(**narrowing):
        found = conversations_with_id(local, "1", **narrowing)
        return [(each.service, each.user_id, numbers(each.trace_ids)) for each in found]

    assert meant() == [("shop", None, [5]), ("shop", "ann", [1, 4]), ("bank", "ann", [3]), ("shop", "bob", [2])]
    assert meant(service="shop", user="ann") == [("shop", "ann", [1, 4])]
    assert len(find_conversations(store=local)) == 4
