"""Notices: what a rerun reports besides its steps. Each is a code with fields, and its words are made here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from msgspec import field

from spanreplay.messages.parts import Frozen

NoticeField: TypeAlias = str | int | tuple[str, ...]

_WHOLE_CHAIN = "To rerun the whole chain, use your own code: replay ID -- COMMAND."
_CHAIN = "Agent {changed} ended differently. A trace does not hold how agents are chained, so {agent} (step {step})"

WORDS = {
    # Live calls
    "provider": "{text}",  # what a provider left out of a request or filled in, in its own words
    "drift": "Drift: {answered} answered, and {recorded} served the original.",
    "no_alias": "The trace holds no alias, so {model} was asked for.",
    "not_pinned": "{provider} cannot be asked for {model} by name.",
    "revision_retired": (
        "{model} served the original, and may be retired. --no-pin asks for its alias, and --model for another."
    ),
    "definition_offered": "The model was offered the supplied definition of {tools}.",
    "hosted_tool_left_out": "{tool} runs at the provider and was left out; --allow-tool sends it.",
    "output_capped": "Replies were capped at {tokens} tokens to bound their cost; max_tokens changes that.",
    "lost_attempts": (
        "An attempt that gave no answer may still be billed. The cost includes it: at the tokens that the provider "
        "counted, or else at the most it could have cost."
    ),
    # Tools
    "tool_not_allowed": "{tool} was not run: it may have side effects. --allow-tool {tool} lets it run.",
    "past_a_miss": (
        "To go on past a call with no result, give one with --stub TOOL=TEXT, tell the model with --on-miss error, "
        "or run your code with --tools MODULE --on-miss live."
    ),
    "ignored_values_differ": "{tool} got the result of step {step}, the closest call; its ignored {fields} differed.",
    "read_after_new_effect": "A result of {tool} is stale: it was read after an effect that the recording lacks.",
    # Misses
    "similar_call": "A call of {tool} that was not recorded got the result of step {step}, the most similar one.",
    "borrowed_call": "A result of {tool} was borrowed from trace {trace_id}.",
    "nothing_to_borrow_from": "Nothing could be borrowed, since this rerun has no store.",
    "borrowing_failed": "Nothing could be borrowed for {tool}: {error}",
    "simulation_unusable": "The simulator's reply for {tool} is no usable result: {why}.",
    "way_past_miss": "{options} would have gone on past this call of {tool}.",
    "way_past_miss_if_read_only": (
        "If {tool} only reads, --read-only {tool} --on-miss similar would have gone on past this call."
    ),
    # Changes that never took effect
    "change_unseen": "No model saw the change ({changes}): agent {agent} made no live call.",
    "prompt_text_absent": "No prompt held {text!r:.80}, so it was not replaced.",
    "nothing_withheld": "No request held what was to be withheld.",
    "parameter_not_taken": "The model did not take {name} {value}.",
    "edit_unused": "The rerun never came to step {step}, so its edit was not used.",
    "resume_no_further": "The resumed run came no further than the original.",
    # Stubs and code that were not used
    "replacement_unused": "No call of {tool} came up, so what replaces it was not used.",
    "stub_unused": "The stub of {tools} was never used.",
    "served_to_program": "{tool} was served as recorded where the program ran it without a model asking.",
    "served_in_other_agent": "{tool} was served as recorded in {agent}, which a fork at step {step} reruns.",
    "allowed_without_code": "{tool} is allowed, but no code was supplied for it. --tools MODULE does that.",
    "definition_unseen": "No model saw the supplied definition of {tools}. The mode live offers it to one.",
    "code_not_run": "None of the supplied tool code ran.",
    "code_not_asked_to_run": "None of the supplied tool code ran. --live-tools runs it.",
    # The rebuilt agent
    "fork_in_one_agent": "The fork is in agent {agent} (step {step}), and changes no other.",
    "chain_on_recorded_input": f"{_CHAIN} got its recorded input. {_WHOLE_CHAIN}",
    "chain_stale": f"{_CHAIN} was served as recorded, and is stale. {_WHOLE_CHAIN}",
    "guardrail_unchecked": "Guardrail {guardrail} was {reason}.",
    # Conversations
    "input_answers_old_reply": "The user's message is the recorded one, and answers a reply that has changed since.",
    "history_not_rebuilt": (
        "The application keeps a changed turn in a form that cannot be made again, such as a summary, so the history "
        "is not exactly what it would have sent. Your own code can test that: replay conversation:ID -- COMMAND."
    ),
    "pause_assumed": "A call of {tool} that was not recorded was taken to wait for approval, as a recorded one did.",
    # The user's own code
    "not_resumed": (
        "The input of a turn that resumes a pause is empty. Your code must go on from the pause, by the `decisions` "
        "in SPANREPLAY_RUN_FILE."
    ),
    "went_on_after_pause": (
        "Your code paused as recorded and then went on, and was ended there. If the resumption is stored, "
        "replay conversation:ID to test it too."
    ),
    "resumes_a_pause": (
        "This run resumes a pause, so your code must go on from there, as SPANREPLAY_RUN_FILE says. "
        "Code that pauses and resumes in one go needs the whole conversation: replay conversation:ID."
    ),
    "held_request_differs": (
        "The request of step {step} is not the recorded one, but comes before the fork, so it got the recorded reply. "
        "{difference}"
    ),
    "live_from_difference": "Live from here on. The request of step {step} is not the recorded one. {difference}",
    "live_from_new_call": "Live from here on. Your code makes a model call that the recording lacks.",
    "no_live_call": "Every request was answered from the recording, so no model was called.",
    "only_dates_differ": "The requests differ only in a date. --ignore request:dates leaves dates out.",
    "not_compared": "Not compared, since the trace does not say what the original sent: {settings}.",
    "parts_ignored": "Left out of the comparison of requests, as asked: {parts}.",
    "steps_untested": "Untested, since they were beneath a served tool or out of sight: steps {steps}.",
    "crash_recorded": "{crash} The recorded run ended in an error there too.",
    "error_class_unnamed": (
        "The guard of {tool} raised RecordedToolError, and your code did not go on. "
        "Name the class that it expects: {option}."
    ),
    "invalid_arguments": "A call of {tool} had invalid arguments, and never reached its guard.",
    "error_unwrapped": (
        "The trace holds the error of {tool} without the JSON that this framework puts around it, "
        "so only its text was compared."
    ),
    "result_wrapped_again": (
        "The trace holds what {tool} gave only inside your code's own words. "
        "Your code added the same words again, which was taken as unchanged."
    ),
    "ran_unasked": "{tool} ran without a model asking for it, and the trace holds no such call.",
    "hosted_field_left_out": "{name} can run tools at the provider and was left out; --allow-tool sends it.",
    "n_left_out": "n was left out: a run has one reply to a request.",
    "service_tier_left_out": "service_tier was left out: the cap on cost is kept at standard prices.",
    "input_only_in_file": "The input does not fit a variable, so it is only in the file SPANREPLAY_MESSAGES_FILE.",
    "own_tracing_on": "OTEL_SDK_DISABLED is false, so your code's own tracing was on. Its resource has {mark}.",
    "route_refused": (
        "{method} {path} was refused: the gateway speaks OpenAI Chat and Responses, Anthropic Messages, Gemini, "
        "Bedrock Converse, and embeddings."
    ),
    "retrieval_served": "{function} was given the documents that the retriever {retriever} recorded.",
    "embeddings_served": "Embeddings were answered with the vectors in the trace.",
    "embeddings_live": "{model} was asked for embeddings. They count against the caps, but not in the rerun's cost.",
    "mcp_prefix": "Your client puts {prefix} before the name of {tool}. Give `spanreplay mcp` --prefix {prefix}.",
    "mcp_tools_guessed": "An MCP proxy listed {tools}. If some are not its server's, name those that are with --tool.",
}

# Each of these names a step or a trace. Among many reruns, one sentence stands for all that are about the same tool.
_FOR_SEVERAL = {
    "similar_call": "Calls of {tool} that were not recorded got the results of the most similar recorded ones.",
    "borrowed_call": "Results of {tool} were borrowed from several traces.",
    "ignored_values_differ": "Calls of {tool} got the results of the closest calls; their ignored fields differed.",
}


class Notice(Frozen, frozen=True):
    code: str
    fields: dict[str, NoticeField] = field(default_factory=dict)

    @classmethod
    def of(cls, code: str, /, **fields: NoticeField) -> Notice:
        """Make a new notice. A code or field that `WORDS` does not expect is a bug, and raises here."""
        WORDS[code].format_map(fields)
        return cls(code, fields)

    def __str__(self) -> str:
        shown = {name: ", ".join(value) if isinstance(value, tuple) else value for name, value in self.fields.items()}
        try:
            return WORDS[self.code].format_map(shown)
        except KeyError:  # a later release stored it
            return " ".join([f"{self.code}:", *(f"{name}={value}" for name, value in shown.items())])


def said_once(sentences: Iterable[str], notices: Iterable[Notice]) -> tuple[str, ...]:
    """Join the notices of many reruns. Their `sentences` may name a turn before a notice's own words."""
    groups: dict[str, set[str]] = {}
    for notice in notices:
        if notice.code in _FOR_SEVERAL:
            groups.setdefault(_FOR_SEVERAL[notice.code].format_map(notice.fields), set()).add(str(notice))
    joined = {words: tuple(own) for words, own in groups.items() if len(own) > 1}
    said = (next((words for words, own in joined.items() if each.endswith(own)), each) for each in sentences)
    return tuple(dict.fromkeys(said))
