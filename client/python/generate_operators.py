"""Prints src/quantd/_operators.py, given `quantctl ops --json` on standard input."""

import json
import sys
import textwrap
from typing import Any

Schema = dict[str, Any]

_TYPES = {"bool": "bool", "int": "int", "float": "float", "choice": "str"}

_MODULE = '''"""Written by `./dev operators` from the operators' schemas. Edit those, not this."""

from collections.abc import Mapping

from quantd import _in_process
from quantd._calls import Array, DType, Quantized

__all__ = {names}

OUTPUT_COUNTS = {counts}


class Operators:
    """A method for each operator. An attribute left as None takes the operator's default."""

    def run(self, op: str, inputs: Mapping[str, Array], **attributes: object) -> list[Array]:
        """Runs an operator by its name, in this process, and returns its outputs in order."""
        return _in_process.run(op, inputs, attributes)
{methods}

_here = Operators()
{functions}'''

_METHOD = '''
    def {name}(self, {parameters}) -> {returns}:
        """{summary}.

        Args:
{arguments}

        Returns:
{outputs}
        """
        return {result}
'''


def _described(entry: Schema) -> str:
    text = f"{entry['name']}: {entry['help']}."
    if choices := entry.get("choices"):
        text += f" One of {', '.join(choices)}."
    if entry.get("default") is not None:
        text += f" By default {entry['default']}."
    return textwrap.fill(text, 100, initial_indent=" " * 12, subsequent_indent=" " * 16)


def _keyword(attribute: Schema) -> str:
    name, kind = attribute["name"], attribute["type"]
    if attribute["required"]:
        return f"{name}: {_TYPES.get(kind, 'DType')}"
    return f"{name}: DType = None" if kind == "dtype" else f"{name}: {_TYPES[kind]} | None = None"


def _method(op: Schema) -> str:
    inputs, attributes, outputs = op["inputs"], op["attributes"], op["outputs"]
    parameters = [f"{i['name']}: Array{' = None' if i['optional'] else ''}" for i in inputs]
    if attributes:
        parameters += ["*", *map(_keyword, attributes)]
    given = ", ".join(f"'{i['name']}': {i['name']}" for i in inputs)
    keywords = "".join(f", {a['name']}={a['name']}" for a in attributes)
    call = f"self.run('{op['name']}', {{{given}}}{keywords})"
    if len(outputs) == 1:
        returns, result = "Array", f"{call}[0]"
    elif [output["name"] for output in outputs] == ["y", "scale"]:
        returns, result = "Quantized", f"Quantized(*{call})"
    else:
        returns, result = "tuple[Array, ...]", f"tuple({call})"
    return _METHOD.format(
        name=op["name"],
        parameters=", ".join(parameters),
        returns=returns,
        summary=op["summary"],
        arguments="\n".join(map(_described, inputs + attributes)),
        outputs="\n".join(map(_described, outputs)),
        result=result,
    )


def module_for(ops: list[Schema]) -> str:
    names = sorted(["run", *(op["name"] for op in ops)])
    return _MODULE.format(
        names=names,
        counts={op["name"]: len(op["outputs"]) for op in ops},
        methods="".join(map(_method, ops)),
        functions="\n".join(f"{name} = _here.{name}" for name in names),
    )


if __name__ == "__main__":
    print(module_for(json.load(sys.stdin)["ops"]))
