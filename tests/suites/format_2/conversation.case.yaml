spanreplay_case: 2
expect:
  turns:
    '2':
      contains:
      - Monday
change:
  what:
  - input in turn 1
  mode: live
  stale_inputs:
  - 2
run:
  conversation_id: chat-1
  turn_count: 2
  turns:
  - trace_id: 0f0e0d0c0b0a09080706050403020101
    service: shop
    user_id: ann
    step_count: 2
    steps:
    - agent: support
      blueprint:
        name: support
        route:
          provider: openai
          api: openai_chat
        model: gpt-4o-mini
      messages:
      - role: user
        text: Has my order left?
      output: It has.
      steps:
      - llm: gpt-4o-mini
        reply:
          text: It has.
  - trace_id: 0f0e0d0c0b0a09080706050403020102
    user_id: null
    step_count: 2
    steps:
    - agent: support
      messages:
      - keep: {from: 0, count: 2}
      - role: user
        text: When?
      output: On Monday.
      steps:
      - llm: gpt-4o-mini
        reply:
          text: On Monday.
