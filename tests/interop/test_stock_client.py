"""A client generated from the .proto needs no tuning, and finds gRPC's standard services."""

import grpc
import numpy as np
import pytest
from conftest import ServerProcess
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def test_a_large_tensor_passes_the_default_message_limits(client):
    x = np.random.default_rng(0).standard_normal((3072, 4096), np.float32)  # 48 MiB
    scales = np.abs(x).max(axis=0) / np.float32(127)
    y = client.run("quantize", x=x, scales=scales, dtype="int8")["y"]
    assert np.array_equal(y, np.rint(x / scales))


def test_replies_stay_within_the_limit_when_the_output_is_the_larger(client):
    x = np.random.default_rng(1).integers(-128, 128, 5 << 20, np.int8)
    assert np.array_equal(client.run("dtype_cast", x=x, dtype="float64")["y"], x)  # 40 MiB


def test_an_error_arrives_as_a_status(client):
    with pytest.raises(grpc.RpcError) as error:
        client.run("dtype_cast", x=np.zeros(8 << 20, np.float32), dtype="bflaot16")
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "bfloat16" in error.value.details()


def test_health(client):
    reply = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_a_watcher_of_health_sees_the_server_stop_and_does_not_hold_it_up():
    with (
        ServerProcess("127.0.0.1:0", "--grace-period=1000") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        answers = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(answers).status == health_pb2.HealthCheckResponse.SERVING
        server.terminate()
        assert next(answers).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.wait(60) == 0


def test_reflection(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    pool = DescriptorPool(database)
    methods = {
        name: {method.name for method in pool.FindServiceByName(name).methods}
        for name in database.get_services()
    }
    assert methods["quantd.v1.Quantd"] >= {"Run", "Infer", "ListOps", "ListDevices"}
    assert methods["grpc.health.v1.Health"] == {"Check", "Watch"}
    assert database.FindAllExtensionNumbers("quantd.v1.Call") == []
    with pytest.raises(KeyError):
        pool.FindMessageTypeByName("quantd.v1.Missing")
