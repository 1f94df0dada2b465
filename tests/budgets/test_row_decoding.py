"""Earmark decodes rows itself, for speed, and gets what pynamodb would."""

import importlib

import pytest

from earmark.bookmarks.bookmark import Bookmark
from earmark.core import resources
from earmark.runs.heads import Head
from earmark.storage.rows import Row


def models(model=Row):
    for subclass in model.__subclasses__():
        if Row.row_type.get_discriminator(subclass):
            yield subclass
        yield from models(subclass)


def samples(model):
    """With no attribute but the keys, with each one NULL, and with each one set beside an unknown one."""
    bare = {"pk": {"S": "t/x/1"}, "sk": {"S": "s"}, "v": {"N": "1"}}
    bare["type"] = {"S": Row.row_type.get_discriminator(model)}
    by_type = {"S": "[]", "N": "7", "B": b"\x00", "BOOL": False, "SS": ["a"], "M": {"a": {"S": "b"}}}
    full = {
        attribute.attr_name: {
            attribute.attr_type: next(iter(getattr(attribute, "_enum", [by_type[attribute.attr_type]])))
        }
        for attribute in model.get_attributes().values()
    }
    return [bare, {name: {"NULL": True} for name in full} | bare, full | bare | {"later": {"S": "x"}}]


def test_rows_are_decoded_as_pynamodb_decodes_them():
    for function in resources.FUNCTIONS:
        importlib.import_module(function.module)
    kinds = list(models())
    assert len(kinds) > 10
    for model in kinds:
        for item in samples(model):
            ours, theirs = Row.decode(item, *kinds), Row.from_raw_data(item)
            assert (type(ours), vars(ours)) == (model, vars(theirs))


def test_a_row_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="is no Head"):
        Head.decode(samples(Bookmark)[0])


@pytest.mark.parametrize("stored", ["op", "of-a-module-that-nobody-imported"])
def test_a_class_that_the_reader_does_not_name_is_never_used(stored):
    row = Row.decode(samples(Bookmark)[0] | {"type": {"S": stored}}, Head, Row)
    assert (type(row), row.pk) == (Row, "t/x/1")
