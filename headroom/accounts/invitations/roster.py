"""Reads a list of people as it is typed, or copied from a spreadsheet or a mail program."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import takewhile

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from headroom.accounts.users import check_name
from headroom.common.names import ByName, Names, fold
from headroom.core.errors import Invalid

MOST_PEOPLE = 300
MOST_GROUPS = 50
MOST_CHARACTERS = 200_000
LONGEST_LINE = 2000
HEADINGS = {
    **dict.fromkeys(["user", "users", "username", "usernames", "login", "account", "userid", "uid", "netid"], "user"),
    **dict.fromkeys(["name", "names", "fullname", "person", "people", "student", "students"], "name"),
    **dict.fromkeys(["email", "emails", "mail", "address", "emailaddress", "mailaddress"], "email"),
    **dict.fromkeys(["group", "groups", "team", "teams", "lab", "researchgroup"], "groups"),
}
SURE_HEADINGS = {"username", "userid", "netid", "name", "fullname", "email", "emailaddress"}
"""No group has one of these names, so they mark a header. “ann, users” could be a person and her group."""
SEVERAL_ADDRESSES = "It has more than one address. Give one person a line."
MOST_TITLES = 4
NO_GROUP = ("", "-", "–", "n/a")
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
BLANK_OR_COMMENT = re.compile(r"[\s,;]*\Z|\s*#")
BULLET = re.compile(r"\A *(?:[-*•]|\d+[.)]) +")
MAILBOX = re.compile(r"([^<>]*)<([^<>]*)>|([^()]*)\(([^()]*@[^()]*)\)")


@dataclass
class Invitee:
    line: int
    name: str
    email: str = ""
    groups: list[str] = field(default_factory=list)


@dataclass
class Roster:
    people: list[Invitee]
    unused: list[str]
    """These are the lines above the header, and the headings of the columns that mean nothing here."""


def read_roster(text: str) -> Roster:
    """Return each person once, with the groups of all their lines. An error names every line that is wrong."""
    if len(text) > MOST_CHARACTERS:
        raise Invalid(f"The list is longer than {MOST_CHARACTERS:,} characters.", attr="people")
    lines = enumerate(unicodedata.normalize("NFKC", text).translate(INVISIBLE).splitlines(), 1)
    rows = [(number, BULLET.sub("", line)) for number, line in lines if not BLANK_OR_COMMENT.match(line)]
    titles, header = _find_header([line for _, line in rows[: MOST_TITLES + 1]])
    separators = next((each for each in "\t;," if each in header), "")
    headings = _cells(header, separators)
    columns = [HEADINGS.get(_word(heading), "") for heading in headings]
    people: ByName[Invitee] = ByName()
    problems = []
    for number, line in rows[len(titles) :]:
        try:
            if len(line) > LONGEST_LINE:
                raise Invalid(f"It is longer than {LONGEST_LINE:,} characters. Give one person a line.")
            if line == header:
                continue
            if len(columns) > 1:
                _merge(people, _by_heading(number, _cells(line, separators), columns))
            else:
                for person in _by_look(number, line):
                    _merge(people, person)
        except Invalid as error:
            problems.append(f"Line {number}: {error.detail}")
    refuse(problems)
    if not 0 < len(people) <= MOST_PEOPLE:
        raise Invalid(f"The list must name 1 to {MOST_PEOPLE:,} people, one a line.", attr="people")
    ignored = [heading for heading, column in zip(headings, columns, strict=True) if heading and not column]
    return Roster(list(people.values()), [title.strip(" \t,;") for title in titles] + ignored)


def refuse(problems: list[str]) -> None:
    """Raise one error with a line of text for each of the first problems, if there are any."""
    if problems:
        more = [f"There are {len(problems) - 10:,} more such lines."] if len(problems) > 10 else []
        raise Invalid("\n".join(problems[:10] + more), attr="people")


def _find_header(lines: list[str]) -> tuple[list[str], str]:
    """Return the lines above the header, and the header, which is empty if there is none."""
    found: tuple[list[str], str] = [], ""
    for index, line in enumerate(takewhile(lambda line: "@" not in line, lines)):
        words = [_word(cell) for cell in _cells(line) if cell] or [""]
        names_people = {"user", "name", "email"} & set(map(HEADINGS.get, words))
        if names_people and (words[0] in HEADINGS or SURE_HEADINGS & set(words)):
            if len(words) > 1:
                return lines[:index], line
            if index == 0:
                found = [], line
    return found


def _word(heading: str) -> str:
    """Return a heading's letters and digits. Groups may have numbered columns, but “user01” is a person."""
    return re.sub(r"(?<=group)\d+", "", re.sub(r"[\W_]", "", fold(heading)))


def _cells(line: str, separators: str = "") -> list[str]:
    """Split outside quotes. The csv module will not do, because people mix commas and semicolons."""
    separators = separators or ("\t" if "\t" in line.strip() else ",;")
    cells = [""]
    quoted = False
    for character in line:
        if character in '"“”':
            quoted = not quoted
        elif character in separators and not quoted:
            cells.append("")
        else:
            cells[-1] += character
    return [cell.strip() for cell in cells]


def _by_heading(line: int, cells: list[str], columns: list[str]) -> Invitee:
    extra = cells[len(columns) :]
    if any(extra) and columns[-1] != "groups":
        raise Invalid("It has more cells than the header. Put several groups in quotes.")
    under: dict[str, list[str]] = {"user": [], "name": [], "email": [], "groups": []}
    for column, cell in zip(columns + ["groups"] * len(extra), cells, strict=False):
        if column and cell:
            under[column].append(cell)
    return _person(line, (under["user"] or under["name"] or [""])[0], under["email"], under["groups"])


def _by_look(line: int, text: str) -> list[Invitee]:
    """Read a mail's recipients, or else one person: a name, then an address with its @ and groups in any order."""
    for separators in (",;", ";"):
        recipients = [cell for cell in _cells(text, separators) if cell]
        # Two bare addresses may as well be one person's name and address.
        if len(recipients) > (1 if "<" in text else 2) and all(cell.count("@") == 1 for cell in recipients):
            return [_person(line, recipient, [], []) for recipient in recipients]
    name, *others = _cells(text)
    addresses = [cell for cell in others if "@" in cell]
    if _is_address(name) and any(fold(address) != fold(name) for address in addresses):
        raise Invalid(SEVERAL_ADDRESSES)
    return [_person(line, name, addresses, [cell for cell in others if "@" not in cell])]


def _person(line: int, name: str, addresses: list[str], group_cells: list[str]) -> Invitee:
    if mailbox := MAILBOX.fullmatch(name):
        name, address = (part.strip() for part in mailbox.groups() if part is not None)
        addresses = [address, *addresses]
    elif "@" in name and not addresses:
        addresses = [name]
        name = ""
    addresses = list(Names(address.strip("<>").removeprefix("mailto:") for address in addresses))
    if len(addresses) > 1:
        raise Invalid(SEVERAL_ADDRESSES)
    email = addresses[0] if addresses else ""
    if email and not _is_address(email):
        raise Invalid(f"“{email}” is not a mail address. Put commas between the name, the address and the groups.")
    if email and (not name or " " in name):
        name = email.rpartition("@")[0]
    if not name:
        raise Invalid("It has no name, and no address to take one from.")
    try:
        check_name(name)
    except Invalid:
        raise Invalid(
            f"“{name}” cannot be a user’s name, which is 1 to 150 letters, digits and @ . + - _ without spaces. "
            "Put a comma before each group, or add an address to take the name from."
        ) from None
    groups = [group.strip() for cell in group_cells for group in re.split("[,;]", cell)]
    groups = [group for group in groups if fold(group) not in NO_GROUP]
    if not all(len(group) <= 150 and group.isprintable() for group in groups):
        raise Invalid("A group’s name is 1 to 150 printable characters.")
    return Invitee(line, name, email, groups)


def _is_address(text: str) -> bool:
    try:
        validate_email(text)
    except ValidationError:
        return False
    return len(text) <= 254


def _merge(people: ByName[Invitee], person: Invitee) -> None:
    first = people.setdefault(person.name, Invitee(person.line, person.name))
    if first.email and person.email and fold(first.email) != fold(person.email):
        raise Invalid(f"Line {first.line} has the name {first.name} with another address. Give each their own name.")
    first.email = first.email or person.email
    for group in person.groups:
        if group not in Names(first.groups):
            if len(first.groups) == MOST_GROUPS:
                raise Invalid(f"It gives {first.name} more than {MOST_GROUPS} groups. Give one person a line.")
            first.groups.append(group)
