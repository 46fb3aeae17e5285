"""Takes a model through the steps of vLLM's own loader. A stand-in must be imported first."""

import tempfile
from contextlib import contextmanager

import torch
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model_loader, utils
from vllm.model_executor.models import registry
from vllm.utils.torch_utils import set_default_torch_dtype

# vLLM inspects each architecture in a new process, which would lack the stand-in.
registry._run_in_subprocess = lambda inspect: inspect()

# This makes torch.empty give NaNs.
torch.use_deterministic_algorithms(True, warn_only=True)


@contextmanager
def configured(folder, **arguments):
    """Reads a model's config as `vllm serve` does, and sets up a world of one process."""
    config = EngineArgs(
        model=str(folder),
        skip_tokenizer_init=True,
        enforce_eager=True,
        use_tqdm_on_load=False,
        **arguments,
    ).create_engine_config()
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as meeting_place:
        distributed.init_distributed_environment(1, 0, f"file://{meeting_place}/store", 0, "gloo")
        distributed.initialize_model_parallel()
        try:
            yield config
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


def load_weights(config):
    """Returns the model, with its weights still in the layout of the checkpoint."""
    loader = get_model_loader(config.load_config)
    with set_default_torch_dtype(config.model_config.dtype):
        model = utils.initialize_model(config)
        loader.load_weights(model, config.model_config)
    return model


def prepare_weights(model, config):
    """Rearranges the weights for the kernels."""
    with set_default_torch_dtype(config.model_config.dtype):
        utils.process_weights_after_loading(model, config.model_config, torch.device("cpu"))
