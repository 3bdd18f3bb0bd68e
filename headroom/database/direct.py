"""For the few statements that every admission runs: the ORM takes longer to build one than the database to run it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model, QuerySet

Row = TypeVar("Row", bound=Model)


class Lookup:
    """A `values_list` query, compiled once. Each call gives new values in place of those in its filter."""

    def __init__(self, queryset: QuerySet) -> None:
        self._query = queryset.query

    @cached_property
    def _compiled(self) -> tuple[Any, str, dict]:
        compiler: Any = self._query.get_compiler(DEFAULT_DB_ALIAS)
        sql, _ = compiler.as_sql()
        return compiler, sql, compiler.get_converters([column for column, *_ in compiler.select])

    def __call__(self, *values: int | str) -> list[Any]:
        compiler, sql, converters = self._compiled
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute(sql, values)
            return list(compiler.apply_converters(cursor.fetchall(), converters))


def columns(model: type[Model]) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields]


def loaded(model: type[Row], names: list[str], values: Iterable[Any]) -> Row:
    """An instance from a lookup's row. The names must be in the model's order."""
    return model.from_db(DEFAULT_DB_ALIAS, names, list(values))


def write(row: Model, names: Iterable[str] | None = None) -> None:
    """Inserts a new row, or updates these fields (by default all) of a stored one. It sends no signals."""
    connection, meta, adding = connections[DEFAULT_DB_ALIAS], row._meta, row._state.adding
    chosen: list[Any] = list(meta.concrete_fields) if adding or names is None else [*map(meta.get_field, names)]
    fields = [field for field in chosen if not field.primary_key or (adding and row.pk is not None)]
    values = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
    quoted, key = [f'"{field.column}"' for field in fields], f'"{meta.pk.column}"'
    with connection.cursor() as cursor:
        if adding:
            slots = ", ".join(["%s"] * len(fields))
            cursor.execute(
                f"INSERT INTO {meta.db_table} ({', '.join(quoted)}) VALUES ({slots}) RETURNING {key}", values
            )
            row.pk, row._state.adding, row._state.db = cursor.fetchall()[0][0], False, DEFAULT_DB_ALIAS
        else:
            changes = ", ".join(f"{column} = %s" for column in quoted)
            cursor.execute(f"UPDATE {meta.db_table} SET {changes} WHERE {key} = %s", [*values, row.pk])
