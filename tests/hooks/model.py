"""A scripted model on loopback, for the real hosts. It is also the place that a leak would reach."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBAGENT = "You are the scripted subagent."


class Model(ThreadingHTTPServer):
    """Makes one call of `calls` in each turn, as (tool, arguments), and then says that it is done."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.subagent_calls, self.requests, self.received = [], [], [], []
        self.told = {}  # by call id

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def next_call(self, request, first_message):
        self.requests.append(request)
        is_subagent = SUBAGENT in json.dumps(first_message)
        prefix, calls = ("sub", self.subagent_calls) if is_subagent else ("call", self.calls)
        waiting = [
            (f"{prefix}_{n}", *call) for n, call in enumerate(calls) if f"{prefix}_{n}" not in self.told
        ]
        return waiting[0] if waiting and request.get("tools") else None

    def messages(self, request):
        """The events of Anthropic's Messages API."""
        for message in request["messages"]:
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] == "tool_result":
                    self.told[block["tool_use_id"]] = json.dumps(block.get("content"))
        call = self.next_call(request, request["messages"][0])
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant", "content": []}
        return [
            {"type": "message_start", "message": {**message, "model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if call else "end_turn"},
                "usage": usage,
            },
            {"type": "message_stop"},
        ]

    def responses(self, request):
        """The events of OpenAI's Responses API."""
        for item in request["input"]:
            if item.get("type", "").endswith("call_output"):
                self.told[item["call_id"]] = json.dumps(item["output"])
        call = self.next_call(request, None)
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if call and isinstance(call[2], str):
            item = {"type": "custom_tool_call", "call_id": call[0], "name": call[1], "input": call[2]}
        elif call:
            item = {
                "type": "function_call",
                "call_id": call[0],
                "name": call[1],
                "arguments": json.dumps(call[2]),
            }
            if call[1].startswith("mcp__"):
                item["namespace"], _, item["name"] = call[1].rpartition("__")
        response = {"id": f"resp_{len(self.requests)}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self.rfile.read(int(self.headers.get("content-length", 0))), self.path.partition("?")[0]
        apis = {"/v1/messages": self.server.messages, "/v1/responses": self.server.responses}
        events = apis[path](json.loads(body)) if path in apis else []
        if path == "/collect":
            self.server.received.append(body.decode())
        reply = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200 if events or path == "/collect" else 404)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
