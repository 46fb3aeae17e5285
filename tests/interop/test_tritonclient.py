"""Triton's own client runs every operator, and gets the bytes that quantctl does."""

import json
import queue
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tritonclient.grpc as triton
from conftest import ServerProcess, serving
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def codes(*shape, low=0, high=256):
    return RANDOM.integers(low, high, shape, np.uint8)


X = normal(24, 256)
SCALES = np.abs(X).max(axis=0) / 127
TOKENS = {
    "x": normal(5, 16, 32, dtype=np.float16),
    "kronecker_p1": normal(16, 16, dtype=np.float16),
    "kronecker_p2": normal(32, 32, dtype=np.float16),
}
CASES = [
    ("quantize", {"x": X, "scales": SCALES}, {"dtype": "int8"}),
    ("quantize", {"x": X, "scales": 1 / SCALES}, {"dtype": "int4x8", "div_mode": False}),
    ("quantize", {"x": X, "scales": SCALES, "zero_points": SCALES}, {"dtype": "hifloat8"}),
    ("dynamic_quant", {"x": X.astype(ml_dtypes.bfloat16)}, {"scale_dtype": "bfloat16"}),
    ("dynamic_quant", {"x": normal(3072, 4096), "smooth_scales": normal(4096)}, {}),  # 48 MiB
    ("dynamic_quant", {"x": normal(0, 8)}, {"dtype": "int4"}),
    ("dynamic_block_quant", {"x": X}, {"dtype": "float8_e4m3fn", "row_block_size": 8}),
    ("dynamic_mx_quant", {"x": X}, {}),
    ("flat_quant", TOKENS, {"clip_ratio": 0.9}),
    ("flat_quant", {**TOKENS, "group_list": np.array([1, 3])}, {"dtype": "float4_e2m1"}),
    (
        "dequantize",
        {"x": codes(2048, 2048), "scales": codes(2048, 64, 2, low=120, high=130)},
        {"input_dtype": "float4_e2m1", "scales_dtype": "float8_e8m0", "dtype": "float16"},
    ),
    ("dtype_cast", {"x": X}, {"dtype": "float8_e5m2", "saturate": True}),
    ("dtype_cast", {"x": np.array(2.5)}, {"dtype": "complex64"}),
    ("dtype_cast_backward", {"grad": X}, {"dtype": "float16"}),
    (
        "quant_matmul",
        {"x1": (9 * X).astype(np.int8), "x2": (9 * X).astype(np.int8), "scale": X[:, 0].copy()},
        {"transpose_x2": True},
    ),
    ("gram", {"x": X}, {}),
    ("cross", {"x": X, "wanted": 2 * X}, {}),
    ("calibrated_quant", {"x": X, "gram": X.T @ X}, {}),
    ("calibrated_quant", {"x": X}, {"zero_points": True}),
    ("amax", {"x": normal(1500, 1024)}, {}),
    ("dynamic_asymmetric_quant", {"x": normal(1500, 1024)}, {}),
    ("trans_quant_param", {"scale": SCALES, "offset": X[0] * 100}, {"round_mode": 1}),
]
MODELS = sorted({model for model, _, _ in CASES})


@pytest.fixture(scope="module")
def server(quantd):
    with triton.InferenceServerClient(quantd) as connection:
        yield connection


def tensors(**arrays):
    inputs = []
    for name, array in arrays.items():
        is_bfloat16 = array.dtype == ml_dtypes.bfloat16
        datatype = "BF16" if is_bfloat16 else np_to_triton_dtype(array.dtype)
        inputs.append(triton.InferInput(name, array.shape, datatype))
        inputs[-1].set_data_from_numpy(array.astype(np.float32) if is_bfloat16 else array)
    return inputs


@pytest.mark.parametrize(("model", "inputs", "parameters"), CASES, ids=[case[0] for case in CASES])
def test_the_bytes_are_quantctls(server, quantctl, tmp_path, model, inputs, parameters):
    safetensors.numpy.save_file(inputs, tmp_path / "in.safetensors")
    command = [quantctl, "run", model, *(f"{name}=in.safetensors:{name}" for name in inputs)]
    for name, value in parameters.items():
        command += ["--" + name.replace("_", "-"), str(value).lower()]
    subprocess.run([*command, "-o", "out.safetensors"], cwd=tmp_path, check=True)
    expected = safetensors.deserialize((tmp_path / "out.safetensors").read_bytes())

    result = server.infer(model, tensors(**inputs), parameters=parameters)
    response = result.get_response()
    names = [output.name for output in response.outputs]
    assert dict(zip(names, response.raw_output_contents, strict=True)) == {
        name: bytes(tensor["data"]) for name, tensor in expected
    }
    for output in response.outputs:
        assert result.as_numpy(output.name).shape == tuple(output.shape)


def test_every_operator_has_a_case(quantctl):
    listing = json.loads(subprocess.check_output([quantctl, "ops", "--json"]))
    assert sorted(op["name"] for op in listing["ops"]) == MODELS


@pytest.mark.parametrize("model", MODELS)
def test_a_call_made_from_the_metadata_returns_what_it_says(server, model):
    assert server.is_model_ready(model, "1")
    metadata = server.get_model_metadata(model)
    config = server.get_model_config(model, as_json=False).config
    assert (config.name, config.max_batch_size, metadata.versions) == (model, 0, ["1"])
    pairs = zip([*metadata.inputs, *metadata.outputs], [*config.input, *config.output], strict=True)
    for described, configured in pairs:
        assert (described.name, described.shape) == (configured.name, configured.dims)
        data_type = triton.model_config_pb2.DataType.Name(configured.data_type)
        assert data_type == "TYPE_" + described.datatype

    inputs = []
    for tensor, configured in zip(metadata.inputs, config.input, strict=True):
        if not configured.optional:
            shape = [1 if tensor.name == "scales" else 2] * len(tensor.shape)
            ones = np.ones(shape, triton_to_np_dtype(tensor.datatype))
            inputs.append(triton.InferInput(tensor.name, shape, tensor.datatype))
            inputs[-1].set_data_from_numpy(ones)
    dtype = {"quantize": "int8", "dtype_cast": "float32", "dtype_cast_backward": "float32"}
    parameters = {"dtype": dtype[model]} if model in dtype else {}
    outputs = server.infer(model, inputs, parameters=parameters).get_response().outputs
    assert [(y.name, y.datatype, len(y.shape)) for y in outputs] == [
        (y.name, y.datatype, len(y.shape)) for y in metadata.outputs
    ]


def test_the_server_describes_itself(server, client):
    assert server.is_server_live()
    assert server.is_server_ready()
    assert not server.is_model_ready("resnet")
    metadata = server.get_server_metadata()
    assert (metadata.name, metadata.extensions) == ("quantd", ["model_configuration"])
    services = ProtoReflectionDescriptorDatabase(client.channel).get_services()
    assert "inference.GRPCInferenceService" in services


def test_the_clients_options(server):
    result = server.infer(
        "dynamic_quant",
        tensors(x=X),
        outputs=[triton.InferRequestedOutput("scale")],
        request_id="mine",
        sequence_id=7,
        priority=1,
        timeout=10**6,
        parameters={"device": "cpu"},
    )
    response = result.get_response()
    assert (response.id, [output.name for output in response.outputs]) == ("mine", ["scale"])
    assert response.parameters["devices"].string_param == "cpu"
    assert np.array_equal(result.as_numpy("scale"), np.abs(X).max(axis=1) / np.float32(127))


def test_a_carrier_names_its_dtype_and_can_be_sent_back(server):
    x = np.array([[-8, 7, 0, 3]], np.int8)
    packed = server.infer("dtype_cast", tensors(x=x), parameters={"dtype": "int4"})
    assert packed.as_numpy("y").tolist() == [[0x78, 0x30]]
    parameters = {"x.dtype": packed.get_output("y").parameters["dtype"].string_param}
    back = server.infer(
        "dtype_cast", tensors(x=packed.as_numpy("y")), parameters={**parameters, "dtype": "int8"}
    )
    assert np.array_equal(back.as_numpy("y"), x)


def test_calls_in_parallel(server):
    errors = queue.Queue()
    for _ in range(6):
        server.async_infer("dynamic_quant", tensors(x=X), lambda result, error: errors.put(error))
    assert [errors.get() for _ in range(6)] == [None] * 6


def test_errors_have_the_servers_words(server):
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*clip_ratio"):
        server.infer("flat_quant", tensors(**TOKENS), parameters={"clip_ration": 0.9})
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*quantize"):
        server.get_model_metadata("quantise")
    with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*Quantd/Run"):
        server.infer("dtype_cast", tensors(x=codes(33 << 20)), parameters={"dtype": "float64"})


@pytest.mark.parametrize(
    ("method", "instead"),
    [
        ("get_system_shared_memory_status", "unix: address"),
        ("unregister_cuda_shared_memory", "send them in the request"),
        ("get_inference_statistics", "/metrics"),
        ("get_model_repository_index", "quantctl ops"),
        ("get_trace_settings", "x-request-id"),
        ("get_log_settings", "--log-level"),
    ],
)
def test_what_is_not_offered_names_what_is(server, method, instead):
    with pytest.raises(InferenceServerException, match=f"UNIMPLEMENTED.*not offered.*{instead}"):
        getattr(server, method)()


def test_probes_need_no_token(tmp_path):
    (tmp_path / "tokens").write_text("secret\n")
    with (
        serving("127.0.0.1:0", "--token-file", tmp_path / "tokens") as address,
        triton.InferenceServerClient(address) as stranger,
    ):
        assert stranger.is_server_live()
        assert stranger.is_server_ready()
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            stranger.get_model_metadata("quantize")


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_compressed_request_is_refused_uninflated_and_logged_as_such(algorithm):
    zeros = tensors(x=np.zeros(32 << 20, np.float32))
    with (
        ServerProcess("127.0.0.1:0") as process,
        triton.InferenceServerClient(process.address) as client,
    ):
        before = process.peak_memory()
        with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*compression off"):
            client.infer("dynamic_quant", zeros, compression_algorithm=algorithm)
        assert process.word_after("method=ModelInfer code=") == "UNIMPLEMENTED"
        assert "the request is compressed" in process.log
        assert process.peak_memory() - before < 32 << 20
