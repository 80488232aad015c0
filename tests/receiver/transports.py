"""Clients for each transport that show the whole reply, which the stock exporters do not."""

import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

import grpc
from google.protobuf.json_format import Parse
from google.rpc.status_pb2 import Status

from spanreplay.otlp.json_codec import encode_json
from spanreplay.otlp.signals import LOGS, TRACES

PROTOBUF, JSON = "application/x-protobuf", "application/json"
METHODS = {
    TRACES: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    LOGS: "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}


@dataclass
class Reply:
    code: int | grpc.StatusCode
    headers: dict
    body: bytes = b""
    response: object = None
    status: Status | None = None

    @property
    def accepted_whole(self):
        return self.code in (200, grpc.StatusCode.OK) and not self.response.HasField("partial_success")


def http(service, method, path, body=None, headers=None):
    with closing(HTTPConnection(service.http_endpoint.removeprefix("http://"), timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        answer = connection.getresponse()
        return Reply(answer.status, {key.lower(): value for key, value in answer.getheaders()}, answer.read())


def post(service, body, content_type=JSON, signal=TRACES, path=None, encoding=None, headers=None):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Content-Type": content_type} | ({"Content-Encoding": encoding} if encoding else {}) | (headers or {})
    reply = http(service, "POST", path or f"/v1/{signal.name}", body, headers)
    message = signal.response() if reply.code == 200 else Status()
    if content_type == PROTOBUF:
        assert reply.headers["content-type"] == PROTOBUF
        message.ParseFromString(reply.body)
    else:
        assert reply.headers["content-type"] == JSON
        Parse(reply.body, message)
    setattr(reply, "response" if reply.code == 200 else "status", message)
    return reply


def call(service, body, signal=TRACES, compression=None, headers=None):
    with grpc.insecure_channel(service.grpc_endpoint.removeprefix("http://")) as channel:
        try:
            export = channel.unary_unary(METHODS[signal])
            answer = export(body, timeout=60, compression=compression, metadata=tuple((headers or {}).items()))
        except grpc.RpcError as error:
            trailers = dict(error.trailing_metadata())
            return Reply(error.code(), trailers, status=Status.FromString(trailers.get("grpc-status-details-bin", b"")))
    return Reply(grpc.StatusCode.OK, {}, answer, signal.response.FromString(answer))


def bearing(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def send(service, transport, request, token=None):
    signal = TRACES if isinstance(request, TRACES.request) else LOGS
    if transport == "grpc":
        return call(service, request.SerializeToString(), signal, headers=bearing(token))
    if transport == "protobuf":
        return post(service, request.SerializeToString(), PROTOBUF, signal, headers=bearing(token))
    return post(service, encode_json(request), JSON, signal, headers=bearing(token))


TRANSPORTS = ("grpc", "protobuf", "json")
