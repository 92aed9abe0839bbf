"""Selects the subcommand, parses its flags, and reports bad input as a one-line error."""

import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from absl import flags

from granjax import __version__

COMMANDS = {
    "evaluate": "score the pooled classifier on test rows, beside a constant predictor",
    "fit": "train the pooled classifier and save it",
    "predict": "label a file with a saved classifier",
    "explain": "print the labels of a file's rows, with the words and values behind each",
    "tune": "choose a saved classifier's threshold for a target precision or recall",
    "audit": "list the labels of a file that are most likely wrong or missing, with reasons",
    "discretize": "turn a table into bits",
    "transform": "apply a saved discretizer or pooler, or turn bits back into a table",
    "export": "write a saved classifier or discretizer as an ONNX file",
    "complexity": "measure a table's generalization complexity",
}
_USAGE = "\n".join(
    [
        "usage: granjax COMMAND [--flag=value ...]\n",
        *(f"  {name:<11} {summary}" for name, summary in COMMANDS.items()),
        "\n`granjax COMMAND --help` lists its flags, and --flagfile=FILE reads them from a file.",
    ]
)


def _print_diagnostic(severity: str, message: object) -> None:
    print(f"granjax: {severity}: {' '.join(str(message).split())}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Discards unflushable output, which would otherwise cause a traceback at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _validate_backend() -> None:
    """Without a plugin for the requested platform, JAX would fail in the middle of the work."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        import jax

        try:
            jax.devices()
        except (RuntimeError, AssertionError) as error:
            raise ValueError(
                f"JAX cannot use JAX_PLATFORMS={platforms}; install its plugin, such as "
                f"jax[cuda13], or unset the variable{f' ({error})' if str(error) else ''}"
            ) from None


def _run_command(name: str, arguments: Sequence[str]) -> None:
    if name not in COMMANDS:
        raise flags.Error(f"{name!r} is not a command; choose from {', '.join(COMMANDS)}")
    command = importlib.import_module(f"granjax.cli.{name}")
    flag_values = flags.FlagValues()
    command.define_flags(flag_values)
    if {"--help", "-h"} & set(arguments):
        print(f"granjax {name}: {COMMANDS[name]}\n")
        for flag in (flag_values[flag_name] for flag_name in flag_values):
            default = "" if flag.default in (None, False) else f" (default: {flag.default})"
            print(f"  --{flag.name:<15} {flag.help}{default}")
        return
    if positional := flag_values([name, *arguments])[1:]:
        raise flags.Error(
            f"unexpected argument {positional[0]!r}; flags look like --data={positional[0]}"
        )
    if "{host}" not in (
        getattr(flag_values, "data", None) or ""
    ):  # hosts join before they open devices
        _validate_backend()
    command.main(flag_values)


def main(arguments: Sequence[str]) -> int:
    """Runs a command, and returns its exit status: 1 for bad input, 2 for bad flags."""
    if not arguments or arguments[0] in ("--help", "-h", "help", "--version"):
        print(f"granjax {__version__}" if "--version" in arguments else _USAGE)
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
            _run_command(arguments[0], arguments[1:])
        sys.stdout.flush()
    except flags.Error as error:
        _print_diagnostic("error", error)
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        pass
    except (OSError, ValueError, MemoryError) as error:
        message = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        _print_diagnostic("error", message)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        _drop_unwritable_output()
    return 0


def run() -> None:
    """The entry point of the console script."""
    if len(sys.argv) > 1 and sys.argv[1] in COMMANDS:
        # Imports make many long-lived objects, which the collector would scan repeatedly.
        gc.disable()
        from granjax.cli.compile_cache import use_compile_cache

        use_compile_cache()
        importlib.import_module(f"granjax.cli.{sys.argv[1]}")
        gc.freeze()
        gc.enable()
    sys.exit(main(sys.argv[1:]))
