"""A contact sheet: a few training images of each class, so that a misread is seen at a glance."""

from typing import IO

import numpy as np

from depthsweep.trainers.data.dataset import Dataset

ROWS, COLUMNS, CELL, GAP, MARGIN = 30, 12, 64, 4, 130


def draw_sheet(data: Dataset, file: IO[bytes]) -> None:
    """Write a PNG with one row for each of the first classes."""
    from PIL import Image, ImageDraw

    classes, (channels, height, width) = data.info.classes[:ROWS], data.info.shape
    zoom = CELL / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    step = CELL + GAP
    sheet = Image.new("RGB", (MARGIN + COLUMNS * step, GAP + len(classes) * step), "#dde3ea")
    pen = ImageDraw.Draw(sheet)
    for row, label in enumerate(classes):
        top, members = GAP + row * step, np.flatnonzero(data.train.labels == row)
        pen.text((8, top + 14), f"{label[:14]}\n({len(members):,})", fill="black", font_size=14)
        for column, image in enumerate(data.train.images[members[:COLUMNS]]):
            levels = image if image.dtype == np.uint8 else np.rint(image * 255).astype(np.uint8)
            tile = Image.fromarray(np.moveaxis(levels[:3], 0, 2) if channels >= 3 else levels[0])
            sheet.paste(tile.resize(size, resample), (MARGIN + column * step, top))
    sheet.save(file, "PNG")
