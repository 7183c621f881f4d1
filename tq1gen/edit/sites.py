"""Carries out one edit in one file."""

import textwrap
from collections.abc import Callable, Sequence

from tq1gen.edit.code import declaration_places, expression_places, include_places, statement_places
from tq1gen.edit.enums import enumerator_places
from tq1gen.edit.lists import element_places
from tq1gen.edit.mmq_tables import mmq_row_places
from tq1gen.edit.python import top_level_places
from tq1gen.edit.scripts import cmake_places, heading_places
from tq1gen.edit.source import InsertionPoint, Source
from tq1gen.edit.switches import case_places
from tq1gen.spec import Arch, sites


def edit_source(source: Source, site: sites.Site, render: Callable[..., str], archs: Sequence[Arch] = ()) -> list[str]:
    """Inserts the rendered text at each place of the site. Returns a note for each that had it already."""
    notes = []
    places = _find(source, site, archs)
    for index in range(len(places)):
        place = places[index]
        text = render(**place.variables)
        if not text.strip():
            continue
        if place.has(text):
            excerpt = textwrap.shorten(text, 60, placeholder=" ...")
            notes.append(
                f"{source.path}: `{excerpt}` is already there" + (f", in {place.scope}" if place.scope else "")
            )
            continue
        place.insert(text)
        if index + 1 < len(places):
            places = _find(source, site, archs)  # the insertion has moved them
    return notes


def _find(source: Source, site: sites.Site, archs: Sequence[Arch]) -> list[InsertionPoint]:
    match site:
        case sites.CaseSite():
            return case_places(source, site)
        case sites.IncludeSite():
            return include_places(source, site)
        case sites.DeclarationSite() if source.path.endswith(".py"):
            return top_level_places(source, site)
        case sites.DeclarationSite():
            return declaration_places(source, site)
        case sites.StatementSite():
            return statement_places(source, site)
        case sites.ExpressionSite():
            return expression_places(source, site)
        case sites.ElementSite():
            return element_places(source, site)
        case sites.EnumeratorSite():
            return enumerator_places(source, site)
        case sites.CmakeSite():
            return cmake_places(source, site)
        case sites.HeadingSite():
            return heading_places(source, site)
        case sites.MmqRowsSite():
            return mmq_row_places(source, site, archs)
