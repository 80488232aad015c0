"""Bodies in each provider's shape that use all that a replay carries, and the corpus's own."""

from tests.support.corpus import EXPECTED, corpus_wire

API_OF_LOG = {"completions": "openai_chat", "responses": "openai_responses", "messages": "anthropic_messages"}
PNG, PDF, SIGNATURE = "iVBORw0KGgo=", "JVBERi0xLjQ=", "c2lnbmVk"
SCHEMA = {
    "$defs": {"Id": {"type": "string", "pattern": "^A-"}},
    "type": "object",
    "properties": {"orderId": {"$ref": "#/$defs/Id"}, "note": {"type": ["string", "null"], "default": None}},
    "required": ["orderId"],
}
ARGUMENTS = {"orderId": "A-1"}


def corpus_exchanges():
    return [(name, API_OF_LOG[entry["api"]], entry) for name in EXPECTED for entry in corpus_wire(name)]


REQUESTS = {
    "openai_chat": {
        "model": "gpt-4o",
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {
                "role": "user",
                "name": "ann",
                "content": [
                    {"type": "text", "text": "Where is it?"},
                    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}", "detail": "low"}},
                    {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
                    {"type": "input_audio", "input_audio": {"data": PNG, "format": "wav"}},
                    {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}", "filename": "a"}},
                    {"type": "file", "file": {"file_id": "file-1"}},
                ],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"orderId": "A-1"}'}},
                    {"id": "c2", "type": "function", "function": {"name": "find", "arguments": '{"orderId": '}},
                    {"id": "c3", "type": "custom", "custom": {"name": "sql", "input": "select 1"}},
                ],
            },
            {"role": "tool", "tool_call_id": "c2", "content": "bad arguments"},
            {"role": "tool", "tool_call_id": "c1", "content": ""},
            {"role": "tool", "tool_call_id": "c3", "content": "1"},
            {"role": "system", "content": "Answer now."},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "find", "description": "d", "parameters": SCHEMA, "strict": True},
            },
            {"type": "function", "function": {"name": "now"}},
            {"type": "custom", "custom": {"name": "sql"}},
        ],
        "response_format": {"type": "json_schema", "json_schema": {"name": "Out", "schema": SCHEMA, "strict": False}},
        "temperature": 0.2,
        "top_p": 0.9,
        "max_completion_tokens": 300,
        "seed": 7,
        "stop": ["END"],
        "frequency_penalty": 0.1,
        "presence_penalty": 0,
        "tool_choice": {"type": "function", "function": {"name": "find"}},
        "parallel_tool_calls": False,
    },
    "openai_responses": {
        "model": "gpt-5.5",
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Where is it?"},
                    {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "high"},
                    {"type": "input_file", "file_url": "https://example.com/a.pdf"},
                    {"type": "input_file", "file_id": "file-1"},
                ],
            },
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"},
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "phase": "commentary",
                "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
            },
            {
                "type": "web_search_call",
                "id": "ws_1",
                "status": "completed",
                "action": {"type": "search", "query": "q"},
            },
            {"role": "assistant", "content": "Which order?", "phase": "final_answer"},
            {"role": "user", "content": "A-1"},
            {
                "type": "reasoning",
                "id": "rs_2",
                "summary": [{"type": "summary_text", "text": "Look it up."}],
                "encrypted_content": "gBBB",
            },
            {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "find", "arguments": '{"orderId":"A-1"}'},
            {
                "type": "function_call_output",
                "call_id": "c1",
                "output": [
                    {"type": "input_text", "text": "found"},
                    {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"},
                ],
            },
        ],
        "tools": [
            {"type": "function", "name": "find", "description": "d", "parameters": SCHEMA, "strict": True},
            {"type": "web_search"},
            {"type": "mcp", "server_label": "docs", "server_url": "https://example.com/mcp"},
        ],
        "text": {"format": {"type": "json_schema", "name": "Out", "schema": SCHEMA}, "verbosity": "low"},
        "temperature": 1,
        "max_output_tokens": 300,
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "high"},
    },
    "anthropic_messages": {
        "model": "claude-sonnet-4-5",
        "system": "Be brief.",
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where is it?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
                    {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}, "title": "a"},
                    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "terms"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Look it up.", "signature": SIGNATURE},
                    {"type": "redacted_thinking", "data": "EmwK"},
                    {"type": "text", "text": "Looking."},
                    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
                    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
                    {"type": "tool_use", "id": "c1", "name": "find", "input": ARGUMENTS},
                    {"type": "tool_use", "id": "c2", "name": "find", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": [
                            {"type": "text", "text": "found"},
                            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
                            {"type": "tool_reference", "tool_name": "find"},
                        ],
                    },
                    {"type": "tool_result", "tool_use_id": "c2", "content": "no id", "is_error": True},
                    {"type": "text", "text": "Go on."},
                ],
            },
        ],
        "tools": [
            {"name": "find", "description": "d", "input_schema": SCHEMA, "strict": True},
            {"type": "web_search_20250305", "name": "web_search", "max_uses": 2},
        ],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "max"},
        "max_tokens": 3000,
        "stop_sequences": ["END"],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {
                "role": "user",
                "parts": [
                    {"text": "Where is it?"},
                    {"inlineData": {"mimeType": "image/png", "data": PNG}},
                    {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://bucket/a.mp4"}},
                ],
            },
            {
                "role": "model",
                "parts": [
                    {"text": "Look it up.", "thought": True},
                    {"text": "", "thoughtSignature": SIGNATURE},
                    {"executableCode": {"language": "PYTHON", "code": "1"}},
                    {"functionCall": {"name": "find", "args": ARGUMENTS}, "thoughtSignature": SIGNATURE},
                    {"functionCall": {"name": "find", "args": {}}},
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"name": "find", "response": {"shippedAt": None}}},
                    {"functionResponse": {"name": "find", "response": {"error": "no id"}}},
                ],
            },
        ],
        "tools": [
            {
                "functionDeclarations": [
                    {"name": "find", "description": "d", "parametersJsonSchema": SCHEMA},
                    {"name": "old", "parameters": {"type": "OBJECT", "properties": {"anId": {"type": "STRING"}}}},
                ]
            },
            {"codeExecution": {}},
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["find"]}},
        "generationConfig": {
            "temperature": 0.2,
            "topP": 0.9,
            "topK": 40,
            "maxOutputTokens": 300,
            "seed": 7,
            "stopSequences": ["END"],
            "thinkingConfig": {"thinkingLevel": "MINIMAL"},
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
    },
    "bedrock_converse": {
        "system": [{"text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"text": "Where is it?"},
                    {"image": {"format": "png", "source": {"bytes": PNG}}},
                    {"document": {"format": "pdf", "name": "a", "source": {"s3Location": {"uri": "s3://b/a.pdf"}}}},
                    {"cachePoint": {"type": "default"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Look it up.", "signature": SIGNATURE}}},
                    {"reasoningContent": {"redactedContent": PNG}},
                    {"toolUse": {"toolUseId": "c.1", "name": "find", "input": ARGUMENTS}},
                ],
            },
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "c.1", "content": [{"text": "gone"}], "status": "error"}}],
            },
        ],
        "toolConfig": {
            "tools": [
                {"toolSpec": {"name": "find", "description": "d", "inputSchema": {"json": SCHEMA}}},
                {"systemTool": {"name": "nova_grounding"}},
            ],
            "toolChoice": {"auto": {}},
        },
        "inferenceConfig": {"maxTokens": 3000, "stopSequences": ["END"]},
        "outputConfig": {
            "textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": '{"type":"object"}'}}}
        },
        "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    },
}
