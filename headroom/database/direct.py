"""For the few statements that every admission runs: the ORM takes longer to build one than the database to run it."""

from collections.abc import Iterable, Sequence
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


def insert(row: Model) -> None:
    """Gives the row its primary key. Like the other writes here, it sends no signals."""
    fields = [field for field in row._meta.concrete_fields if not field.primary_key]
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(f"{_insertion([row], fields)} RETURNING {_quoted(row._meta.pk)}", _values([row], fields))
        row.pk, row._state.adding, row._state.db = cursor.fetchall()[0][0], False, DEFAULT_DB_ALIAS


def update(row: Model, names: Iterable[str]) -> None:
    meta = row._meta
    fields = [*map(meta.get_field, names)]
    changes = ", ".join(f"{_quoted(field)} = %s" for field in fields)
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        sql = f"UPDATE {meta.db_table} SET {changes} WHERE {_quoted(meta.pk)} = %s"
        cursor.execute(sql, _values([row], [*fields, meta.pk]))


def overwrite(rows: Sequence[Model]) -> None:
    """Stores whole rows of one model under their primary keys, whether those are new or not."""
    meta = rows[0]._meta
    fields = meta.concrete_fields
    changes = ", ".join(f"{column} = EXCLUDED.{column}" for column in map(_quoted, fields))
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        sql = f"{_insertion(rows, fields)} ON CONFLICT ({_quoted(meta.pk)}) DO UPDATE SET {changes}"
        cursor.execute(sql, _values(rows, fields))


def _insertion(rows: Sequence[Model], fields: Sequence[Any]) -> str:
    names, slots = ", ".join(map(_quoted, fields)), ", ".join(["%s"] * len(fields))
    return f"INSERT INTO {rows[0]._meta.db_table} ({names}) VALUES {', '.join([f'({slots})'] * len(rows))}"


def _values(rows: Sequence[Model], fields: Sequence[Any]) -> list[Any]:
    connection = connections[DEFAULT_DB_ALIAS]
    return [field.get_db_prep_save(getattr(row, field.attname), connection) for row in rows for field in fields]


def _quoted(field: Any) -> str:
    return f'"{field.column}"'
