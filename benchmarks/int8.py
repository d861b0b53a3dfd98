"""Our int8 layers beside other runtimes, and linking with AVX2 alone: python -m benchmarks.int8 DATA"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import torch
import typer

from benchmarks.commands import evaluate, mel_ray
from benchmarks.speed import wikidata_index
from mel_ray.distributed import WORKER_ENVIRONMENT
from mel_ray.encoder.backends.int8 import Int8Backend
from mel_ray.encoder.backends.torch import TorchBackend
from mel_ray.encoder.folders import load_for_inference
from mel_ray.int8.products import best_library, onednn, onnx_runtime
from mel_ray.model.hub import model_files
from mel_ray.settings import FAST_MODEL
from recipes.workspace import DEFAULT_WORK, Workspace, markdown

AVX2_ALONE = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}
_DOCUMENTS = 12


class _Exported(torch.nn.Module):
    def __init__(self, transformer) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, ids, mask):
        return self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state


class _Runtime(TorchBackend):
    def __init__(self, transformer, run) -> None:
        super().__init__(transformer)
        self._run = run

    def forward(self, mask_BL, input_ids):
        return torch.from_numpy(self._run({"ids": input_ids.numpy(), "mask": mask_BL.long().numpy()})[0].copy())


def _quantised_graph(folder: Path, transformer) -> Path:
    """As ONNX Runtime's guide does it: export, fuse the layers, and quantise the weights by channel."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    if not (file := folder / "int8.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        transformer.set_attn_implementation("eager")
        ids, axes = torch.ones(2, 8, dtype=torch.long), {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}
        mask = torch.ones_like(ids).tril(6)
        sizes = transformer.config.num_attention_heads, transformer.config.hidden_size
        torch.onnx.export(
            _Exported(transformer).eval(),
            (ids, mask),
            folder / "plain.onnx",
            input_names=list(axes),
            dynamic_axes=axes,
            dynamo=False,
        )
        optimize_model(str(folder / "plain.onnx"), "bert", *sizes, opt_level=0).save_model_to_file(
            str(folder / "fused.onnx")
        )
        options = {"op_types_to_quantize": ["MatMul", "Attention"], "extra_options": {"DefaultTensorType": 1}}
        quantize_dynamic(folder / "fused.onnx", file, per_channel=True, **options)
    return file


def _onnx_runtime(folder: Path, transformer):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_quantised_graph(folder, transformer), options, ["CPUExecutionProvider"])
    return _Runtime(transformer, lambda inputs: session.run(None, inputs))


def _openvino(folder: Path, transformer):
    """With int8 weights for each channel, and activations quantised as they come, as its CPU plugin does them."""
    import nncf
    import openvino

    _quantised_graph(folder, transformer)
    core = openvino.Core()
    model = nncf.compress_weights(core.read_model(folder / "plain.onnx"))
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32}
    return _Runtime(transformer, core.compile_model(model, "CPU", config))


def _openvino_calibrated(folder: Path, transformer, samples):
    """With fixed scales for the activations, calibrated on the very texts that are timed."""
    import nncf
    import openvino

    core = openvino.Core()
    model = nncf.quantize(
        core.read_model(folder / "plain.onnx"), nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER
    )
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    return _Runtime(transformer, core.compile_model(model, "CPU", config))


@torch.no_grad()
def _runtimes(space: Workspace, avx2: bool) -> dict:
    """On one thread, for the names and the contexts of real mentions."""
    sys.modules["openvino_telemetry"] = None  # Otherwise OpenVINO and NNCF report their use to Intel.
    torch.set_num_threads(1)
    encoder, folder = load_for_inference(model_files(FAST_MODEL), "float32"), space.work / "int8"
    documents, transformer = space.documents("wikipedia", "dev")[::17][:_DOCUMENTS], encoder.transformer
    names = sorted({document.surface(mention) for document in documents for mention in document.mentions})
    spans = [[mention.span for mention in document.mentions] for document in documents]

    def encode() -> torch.Tensor:
        return torch.cat([encoder.names(names), encoder.mentions([document.text for document in documents], spans)[0]])

    batches = []
    hook = encoder.backend.register_forward_pre_hook(
        lambda _, given, named: batches.append({"ids": named["input_ids"].numpy(), "mask": given[0].long().numpy()}),
        with_kwargs=True,
    )
    exact, results = encode(), {}
    hook.remove()
    backends = {
        "float32": lambda: encoder.backend,
        "ours": lambda: Int8Backend(transformer, best_library()),
        "ours, with oneDNN's products": lambda: Int8Backend(transformer, onednn),
        "ours, with ONNX Runtime's products": lambda: Int8Backend(transformer, onnx_runtime),
        "ONNX Runtime": lambda: _onnx_runtime(folder, transformer),
        "OpenVINO, dynamic": lambda: _openvino(folder, transformer),
        "OpenVINO, calibrated": lambda: _openvino_calibrated(folder, transformer, batches[::4]),
    }
    for name, make in backends.items():
        if avx2 and name not in ("float32", "ours", "ours, with oneDNN's products"):
            continue  # ONNX Runtime cannot be told to leave VNNI unused, and OpenVINO fails when it is.
        encoder.backend = make()
        encode()
        started, cosines = time.perf_counter(), (encode() * exact).sum(1)[exact.any(1)]
        rate = sum(batch["mask"].sum() for batch in batches) / (time.perf_counter() - started)
        results[name] = [round(rate), float(cosines.mean()), float(cosines.quantile(0.01))]
    return results


def _in_a_fresh_process(space: Workspace, avx2: bool) -> dict:
    environment = WORKER_ENVIRONMENT | {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"} | (AVX2_ALONE if avx2 else {})
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(_runtimes, space, avx2).result()


def runtimes(space: Workspace) -> None:
    for cpu, avx2 in (("this CPU", False), ("AVX2 alone", True)):
        results = space.result(f"int8/runtimes, {cpu}", lambda avx2=avx2: _in_a_fresh_process(space, avx2))
        header = [cpu, "tokens a second", "mean cosine with float32", "1st percentile"]
        print(markdown(header, [[name, *row] for name, row in results.items()]), end="\n\n")


def _link(space: Workspace, precision: str) -> list[float]:
    links, corpus = space.work / "int8" / f"links-{precision}", space.data / "wikipedia"
    options = ["--index", wikidata_index(space), "--out", links, "--overwrite", "--set", f"precision={precision}"]
    with patch.dict(os.environ, AVX2_ALONE):
        mel_ray("link", corpus / "test" / "mr.jsonl.gz", *options)  # Compiles the kernels for this instruction set.
        seconds = mel_ray("link", corpus, *options).seconds
    return [seconds, evaluate(links, corpus / "test")["mean_of_languages"]["accuracy"]]


def linking(space: Workspace) -> None:
    rows = [[name, *space.result(f"int8/link-{name}", lambda p=name: _link(space, p))] for name in ("auto", "float32")]
    print(markdown(["precision, with AVX2 alone", "seconds", "test accuracy"], rows))


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    for experiment in (runtimes, linking):
        if not only or experiment.__name__ in only:
            experiment(Workspace(data, work))


if __name__ == "__main__":
    typer.run(main)
