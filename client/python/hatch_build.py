"""Compiles the protocol into the wheel.

It goes in as descriptors, since generated code would tie users to the builder's Protobuf version.
"""

import tempfile
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileProtocol(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        # An editable install imports from the source folder.
        folder = Path(self.root, "src/quantd") if version == "editable" else Path(self.scratch.name)
        compiled = folder / "quantd.binpb"
        schemas = Path(self.root).resolve().parents[1] / "proto/quantd/v1"
        if protoc.main(
            ["protoc", f"-I{schemas}", f"--descriptor_set_out={compiled}", "quantd.proto"]
        ):
            raise RuntimeError("protoc failed on quantd.proto")
        if version != "editable":
            build_data["force_include"][str(compiled)] = "quantd/quantd.binpb"
