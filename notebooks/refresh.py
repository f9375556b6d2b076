"""Run notebooks and store their outputs, without progress bars and with smaller pictures.

Usage: python notebooks/refresh.py notebooks/*.ipynb
"""

import base64
import io
import os
import sys
import tempfile

import nbformat
from nbclient import NotebookClient
from PIL import Image


def is_progress_bar(output):
    """A bar is a widget, and leaves a blank output behind when it ends. PyMC announces its own."""
    if output.get("text", "").startswith("Sampling: ["):
        return True
    data = output.get("data", {})
    return "application/vnd.jupyter.widget-view+json" in data or data.get("text/plain") == ""


def with_palette(png):
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    smaller = io.BytesIO()
    picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(
        smaller, "png", optimize=True
    )
    return base64.b64encode(smaller.getvalue()).decode()


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, coalesce_streams=True, record_timing=False).execute(cwd=folder)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        cell.outputs = [output for output in cell.outputs if not is_progress_bar(output)]
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = with_palette(output.data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)  # With any other backend, a kernel stores no pictures.
    for name in sys.argv[1:]:
        refresh(name)
