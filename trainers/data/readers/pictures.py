"""Image files in one folder for each class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.source import Source, shared_depth
from depthsweep.trainers.data.readers.split_names import split_in, words

if TYPE_CHECKING:
    from PIL.Image import Image

# Not all that Pillow knows: some of its readers start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = "png jpg jpeg jfif bmp gif tif tiff webp pbm pgm ppm pnm heic avif svg eps dcm".split()  # noqa: SIM905
_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_ONLY_A_SPLIT = re.compile(r"(train|test|val|valid|validation|eval)(ing)?(set|data|images?|imgs?)?")


def is_picture(source: Source) -> bool:
    """By name too, so that a damaged or unreadable image is refused and not skipped."""
    suffix = source.name[-1].lower().rpartition(".")[2]
    return suffix in _SUFFIXES or source.head().startswith(_MAGIC)


def read_pictures(sources: Sequence[Source], options: ReadOptions) -> list[Part]:
    groups = _by_split(sources)
    first = decode_picture(sources[0], options)
    check_size(len(sources), first.size, sources[0].place)
    decoded = {}
    for source in sources:
        image = decoded[source] = decode_picture(source, options)
        if image.shape[1:] != first.shape[1:]:
            ours, theirs = ("×".join(map(str, a.shape[1:])) for a in (image, first))
            raise DataError(
                f"{source.place}: is {ours}, but {sources[0].place} is {theirs}; "
                "set the resize option to bring them to one size"
            )
        if image.dtype.itemsize != first.dtype.itemsize:
            raise DataError(f"{source.place}: its bit depth differs from {sources[0].place}'s")
    shape = max(image.shape for image in decoded.values())  # grey among colour becomes colour
    return [
        Part(
            split or "",
            np.stack([np.broadcast_to(decoded.pop(source), shape) for source, _ in members]),
            _class_names(members),
            "/".join(members[0][1][:-1]) or "the folders",
        )
        for split, members in groups.items()
    ]


_ImagesInFolders = list[tuple[Source, tuple[str, ...]]]
"""Each image and its folder, whose last step is the class."""


def _by_split(sources: Sequence[Source]) -> dict[str | None, _ImagesInFolders]:
    folders = [source.name[:-1] for source in sources]
    if len(set(folders)) == 1 or not all(folders):
        loose = min(sources, key=lambda source: len(source.name))
        raise DataError(f"{loose.place}: images must be in one folder for each class")
    leaves = {folder[-1]: split_in(folder[-1]) for folder in folders}
    plain = {name for name in leaves if _ONLY_A_SPLIT.fullmatch("".join(words(name)))}
    # One such name may be a class, as in "freight train". Those of two splits are not.
    all_splits = all(leaves.values()) and (len(set(leaves.values())) > 1 or plain == set(leaves))
    if all_splits or len({leaves[name] for name in plain}) > 1:
        above = {folder[:-1] for folder in folders}
        # As in train/train and test/test.
        doubled = all(folders and split_in(folders[-1]) for folders in above)
        if len(above) == 1 or doubled or not all_splits:
            source = next(s for s in sources if all_splits or s.name[-2] in plain)
            raise DataError(
                f"{source.place}: '{source.name[-2]}' names a split; "
                "images must be in one folder for each class"
            )
        folders = [(*f[:-2], f[-1], *f[-2:-1]) for f in folders]  # cat/train is train/cat
    groups = defaultdict(list)
    for source, folder in zip(sources, folders, strict=True):
        # The class's own folder names no split: "train" may be a vehicle.
        groups[source.split_of(folder[:-1])].append((source, folder))
    return groups


def _class_names(members: _ImagesInFolders) -> list[str]:
    depth = shared_depth([folder[:-1] for _, folder in members])
    for source, folder in members:
        if len(folder) != depth + 1:
            shallowest = min(members, key=lambda member: len(member[1]))[0]
            other = f", as {shallowest.place} lies higher" if shallowest is not source else ""
            raise DataError(
                f"{source.place}: cannot tell which folder names its class{other}; "
                "lay images out as CLASS/FILE or SPLIT/CLASS/FILE"
            )
    return [label_text(folder[-1].removesuffix(".zip")) for _, folder in members]


def decode_picture(source: Source, options: ReadOptions) -> NDArray[Any]:
    """Channels × height × width."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with reading(source.place, "an image"):
        try:
            file = Image.open(source.path, formats=_FORMATS)
        except UnidentifiedImageError:
            raise DataError(f"{source.place}: not an image in {', '.join(_FORMATS)}") from None
        with file:
            # A photograph may be large if it is to be shrunk.
            check_size(1, file.width * file.height // (16 if options.size else 1), source.place)
            if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":
                raise DataError(f"{source.place}: holds several frames; give each a file")
            image = _grey_or_colour(ImageOps.exif_transpose(file))
        if size := options.size:
            image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
        return np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)


def _grey_or_colour(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        return image.convert("F")
    grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        colours = np.asarray(image.convert("RGBA"))[..., :3]
        grey = bool((colours == colours[..., :1]).all())
    if image.has_transparency_data:  # as a viewer shows it: a drawing may lie in alpha alone
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if grey else "RGB")
