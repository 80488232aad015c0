# A regression case. Run it with: spanreplay suite run DIR -- COMMAND
# Edit `note`, `expect`, `by`, `read_only` and `ignore`. --update rewrites `run`.
spanreplay_case: 2
note: Every key that format 2 adds.
expect:
  not_contains:
  - Paid
  paused:
  - pay
  check:
  - checks.py:is_polite
  judge:
  - It asks before it pays
  turns:
    '1':
      called:
      - get_invoice
by: effects
read_only:
- get_*
run:
  trace_id: 4bf92f3577b34da6a3ce929d0e0e4736
  conversation_id: conv-1
  user_id: user-7
  span_error: The client left.
  attributes:
    tenant: acme
    beta: true
  step_count: 7
  steps:
  - agent: billing
    blueprint:
      name: billing
      model: gpt-4o-mini
      tools:
      - name: get_invoice
      - name: pay
        extras:
          defer_loading: true
      extras:
        api: openai_chat
        values:
          store: false
    messages:
    - role: user
      text: Pay invoice 7.
    outcome: paused
    resumed: true
    steps:
    - tool: sign_in
      result: ok
      resumes: call_0
    - llm: gpt-4o-mini
      error: Too many requests.
      status: 429
    - llm: gpt-4o-mini
      reply:
        calls:
        - name: get_invoice
          arguments: '{"id": 7}'
          id: call_1
    - tool: get_invoice
      source: borrowed
      call_id: call_1
      arguments: '{"id": 7}'
      result: 120 EUR
      borrowed_from: 9c01d7e2b151ae79fa9472c2e553c8a4
    - llm: gpt-4o-mini
      reply:
        calls:
        - name: pay
          arguments: '{"id": 7}'
          id: call_2
          extras:
            namespace: billing
    - tool: pay
      call_id: call_2
      arguments: '{"id": 7}'
      waiting: true
  retrievals:
  - kind: retrieval
    name: policies
    model: text-embedding-3-small
    query: invoices
    documents:
    - content: Ask before paying.
      id: doc-1
      score: 0.9
      metadata:
        page: 1
      vector: [0.25, -0.5]
    output: Ask before paying.
    input_tokens: 2
    error: One index was down.
