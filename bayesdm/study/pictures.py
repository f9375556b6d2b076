"""Turning a figure into a PNG file, and into a picture of each panel for the report."""

import base64
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.transforms import Bbox
from PIL import Image

DOTS_PER_INCH = 150
_PAGE_PIXELS_PER_INCH = 88
_MARGIN_DOTS = 5
# With a fixed place for titles, Matplotlib does not measure each panel again to find one.
_SETTINGS: dict[Any, Any] = {"figure.dpi": DOTS_PER_INCH, "axes.titley": 1.0}


class Picture(NamedTuple):
    png: bytes
    # A page can put these side by side or one below another, as its width allows.
    panels: list[dict[str, Any]]


@matplotlib.rc_context(_SETTINGS)
def picture_of(draw: Callable[[], Any]) -> Picture:
    """`draw` makes a figure, and returns its Axes."""
    matplotlib.use("Agg")
    try:
        axes = list(np.ravel(draw()))
        figure = axes[0].figure
        figure.canvas.draw()
        image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
        png = io.BytesIO()
        image.save(png, "png", dpi=(DOTS_PER_INCH, DOTS_PER_INCH), compress_level=1)
        return Picture(png.getvalue(), [_embeddable(part) for part in _cut_apart(image, axes)])
    finally:
        plt.close("all")


def _cut_apart(image: Image.Image, axes: list[Any]) -> Iterator[Image.Image]:
    """Each Axes with its labels, padded to common margins so that the pictures line up."""
    frames = np.array([ax.get_window_extent().extents for ax in axes])
    boxes = np.array([_with_colour_bars(ax).padded(_MARGIN_DOTS).extents for ax in axes])
    outward = np.array([-1, -1, 1, 1])
    padded = frames + outward * (outward * (boxes - frames)).max(axis=0)
    for box, whole in zip(
        boxes.clip(0, image.size * 2).astype(int).tolist(), padded.astype(int).tolist(), strict=True
    ):
        left, bottom, right, top = box
        picture = Image.new("RGB", (whole[2] - whole[0], whole[3] - whole[1]), "white")
        part = image.crop((left, image.height - top, right, image.height - bottom))
        picture.paste(part, (left - whole[0], whole[3] - top))
        yield picture


def _with_colour_bars(ax: Any) -> Bbox:
    bars = (one.colorbar.ax for one in (*ax.images, *ax.collections) if one.colorbar)
    return Bbox.union([one.get_tightbbox() for one in (ax, *bars)])


def _embeddable(picture: Image.Image) -> dict[str, Any]:
    buffer = io.BytesIO()
    picture.save(buffer, "webp", quality=88, method=2)
    width, height = (round(side * _PAGE_PIXELS_PER_INCH / DOTS_PER_INCH) for side in picture.size)
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": width, "height": height}
