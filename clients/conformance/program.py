"""The conformance program of the Python guard. Its argument is a case's `program`."""

import asyncio
import json
import sys

from spanreplay.guard import end_turn, replayable

program = json.loads(sys.argv[1])
inner = replayable(lambda: say(ran="inner"), name=program["calls"]) if "calls" in program else None


def say(**event):
    print(json.dumps(event))


def body(order_id):
    say(ran="refund")
    if inner:
        inner()
    if "throws" in program:
        raise ValueError(program["throws"])
    return {"refunded": order_id}


async def async_body(order_id):
    await asyncio.sleep(0)
    return body(order_id)


function = async_body if program.get("async") else body
if program.get("returns") == "integer":
    function.__annotations__["return"] = int
options = {"replay_class": program["replay_class"]} if "replay_class" in program else {}
refund = replayable(function, name="refund", **options)
try:
    if program.get("ends_turn"):
        end_turn()
    value = refund(order_id="A-1")
    say(returned=asyncio.run(value) if program.get("async") else value)
except Exception as error:
    say(caught=str(error))
