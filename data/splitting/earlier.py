"""The split of an earlier run, and how to find its images in today's data."""

from dataclasses import dataclass

import pandas as pd

from uqsweep.data.errors import InputError


@dataclass(frozen=True)
class EarlierSplit:
    """`table` has `image, label, group, split, content`. The last is empty for older runs."""

    run: str
    table: pd.DataFrame

    def carried_over(self, images: pd.DataFrame) -> tuple[list[str], str]:
        """The earlier split of each of `images` or an empty string, and a sentence of counts.

        An image is known by its pixels, or else by its path, or else by its file's name, so it may
        have been renamed, edited or moved to another class.
        """
        earlier, now = (
            t.assign(file=t["image"].str.rpartition("/")[2]) for t in (self.table, images)
        )
        kept = pd.Series("", images.index, dtype=object)
        for keys in (["image", "content"], ["content"], ["image"], ["file"]):
            known, left = earlier, now[kept == ""]
            if keys == ["file"]:
                known, left = (t.drop_duplicates("file", keep=False) for t in (known, left))
            pairs = (
                left[keys]
                .reset_index(names="row")
                .merge(
                    known.drop_duplicates(keys)[[*keys, "split"]].reset_index(names="was"), on=keys
                )
            )
            kept[pairs["row"].to_numpy()] = pairs["split"].to_numpy()
            earlier = earlier.drop(index=pairs["was"].unique())
        if not (count := int((kept != "").sum())):
            raise InputError(
                f"No image of the data is in the split of {self.run}. Pass the run that used this "
                "data, or drop --split-from."
            )
        return kept.tolist(), (
            f"Split: {count:,} images stay as in {self.run}, {len(images) - count:,} are new, and "
            f"{len(earlier):,} of that run's are gone."
        )
