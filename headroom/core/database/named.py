"""Finds rows by their name in any letter case, through one index. A row's `str` is its name."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any, Self

from django.db import models
from django.http import Http404

from headroom.common.names import ByName, choose_spelling, fold
from headroom.core.database.bulk import batches, upsert
from headroom.core.database.compiled import CompiledQuery
from headroom.core.errors import Conflict, Invalid


class FoldedName(models.TextField):
    """Holds the row's name in the form that all its spellings share. SQLite's own `lower` knows only ASCII."""

    def __init__(self, *, source: str, **options: Any) -> None:
        super().__init__(default="", editable=False, **options)
        self.source = source

    def deconstruct(self) -> Any:
        name, path, _, _ = super().deconstruct()
        return name, path, [], {"source": self.source}

    def pre_save(self, model_instance: Any, add: bool) -> str:
        model_instance.folded_name = fold(getattr(model_instance, self.source))
        return model_instance.folded_name


class Named(models.Model):
    """A row whose name no new row can have in another letter case."""

    folded_name = FoldedName(source="name")
    twin_number = models.PositiveSmallIntegerField(
        default=0, editable=False, help_text="Tells apart the rows that version 0.1.0 stored under one folded name."
    )

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["folded_name", "twin_number"], name="one_%(class)s_per_name")]

    def reloaded(self) -> Self:
        """Return the row as it is stored now, or raise Conflict if it has been deleted."""
        if row := type(self)._default_manager.filter(pk=self.pk).first():
            return row
        raise Conflict(f"{self} has just been deleted.", code="deleted")

    @classmethod
    def named(cls, name: str) -> Self | None:
        """Return the row that a name means, if there is one."""
        if not name.isprintable():
            return None
        by_spelling = {str(row): row for row in _by_folded_name(cls)(fold(name))}
        return by_spelling.get(choose_spelling(name, by_spelling))

    @classmethod
    def named_or_404(cls, name: str) -> Self:
        if (row := cls.named(name)) is None:
            raise Http404(f"No {cls._meta.verbose_name} has this name.")
        return row

    @classmethod
    def require_unused(cls, name: str) -> None:
        if other := cls.named(name):
            raise Invalid(f"There is already a {cls._meta.verbose_name} named {other}.", code="unique", attr="name")

    @classmethod
    def all_named(cls, names: Iterable[str]) -> ByName[Self]:
        """Return the rows that have any of these names."""
        found: ByName[Self] = ByName()
        for batch in batches({fold(name) for name in names}, 900):
            rows = cls._default_manager.filter(folded_name__in=batch).order_by()
            found.update((str(row), row) for row in rows)
        return found

    @classmethod
    def spelling(cls, name: str) -> str:
        """Return the stored spelling of a name, or the name itself if no row has it."""
        return str(cls.named(name) or name)

    @classmethod
    def same_name(cls, one: str, other: str) -> bool:
        """Return whether two names mean the same row, or will once it is stored."""
        return one == other or (fold(one) == fold(other) and cls.named(one) == cls.named(other))

    @classmethod
    def with_case_duplicates(cls) -> models.QuerySet[Self]:
        """Return the rows that were stored beside another of the same name."""
        duplicates = cls._default_manager.filter(twin_number__gt=0)
        return cls._default_manager.filter(folded_name__in=duplicates.values("folded_name"))


@cache
def _by_folded_name(model: type[Named]) -> CompiledQuery:
    return CompiledQuery(model._default_manager.filter(folded_name="name").order_by())


def fold_stored_names(model: Any) -> None:
    """Fill in the fields of `Named` for the rows that a migration finds."""
    source = model._meta.get_field("folded_name").source
    seen: Counter[str] = Counter()
    rows = list(model._default_manager.order_by("pk"))
    for row in rows:
        folded = fold(getattr(row, source))
        row.twin_number = seen[folded]
        seen[folded] += 1
    upsert(rows, fields=["folded_name", "twin_number"])
