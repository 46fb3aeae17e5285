"""A client generated from the .proto needs no tuning, and finds gRPC's standard services."""

import grpc
import numpy as np
import pytest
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


def test_reflection(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    assert {"quantd.v1.Quantd", "grpc.health.v1.Health"} <= set(database.get_services())
    service = DescriptorPool(database).FindServiceByName("quantd.v1.Quantd")
    assert {method.name for method in service.methods} >= {"Run", "Infer", "ListOps", "ListDevices"}
