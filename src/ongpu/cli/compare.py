import math
from pathlib import Path

import click

from ongpu.cli import common
from ongpu.render.text import plain


def _prices(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    prices = {}
    for value in values:
        name, _sign, amount = value.rpartition("=")
        try:
            prices[name.rstrip("/")] = price = float(amount.strip().removeprefix("$"))
        except ValueError:
            price = math.nan
        if not 0 <= price < 1e6:
            raise click.BadParameter(f"{value!r} is no price; write 0.526, or g4dn.xlarge=0.526")
    return prices


@click.command("compare")
@click.argument("places", metavar="RECORD...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--published", is_flag=True, help="Add figures from public write-ups of 2016 to 2020.")
@click.option(
    "--price",
    "prices",
    metavar="[NAME=]USD",
    multiple=True,
    callback=_prices,
    help="An hour's price, for one machine or record, or for all.",
)
@common.json_option
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--html", "html_file", type=click.Path(dir_okay=False, path_type=Path), help="Write a page here.")
def command(
    places: tuple[Path, ...],
    published: bool,
    prices: dict[str, float],
    as_json: bool,
    markdown: bool,
    as_csv: bool,
    html_file: Path | None,
) -> None:
    """Put benchmarks of several machines side by side.

    A RECORD is what `ongpu bench` wrote: its folder, its record.json, or a folder of such folders.

    \b
    Examples:
      ongpu compare ongpu-bench
      ongpu compare laptop/ server/ --price server=1.20 --markdown
      ongpu compare --published
    """
    from ongpu.render.compare import compare_csv, compare_markdown, compare_page, compare_text
    from ongpu.workflows.compare import CompareOptions, compare_records, require_not_a_record
    from ongpu.workflows.output import write

    common.exclusive(json=as_json, markdown=markdown, csv=as_csv)
    if not places and not published:
        raise click.UsageError("name at least one record, or add --published")
    result = compare_records(CompareOptions(places, published, prices))
    if html_file:
        require_not_a_record(html_file, result)
        write(html_file, compare_page(result.rows).encode())
    if as_csv:
        text = compare_csv(result.rows)
    elif markdown:
        text = compare_markdown(result.rows)
    else:
        text = compare_text(result.rows)
    for reason in result.unknown:
        common.show(f"{click.style('warning:', fg='yellow')} {plain(reason)}", err=True)
    common.finish(result, as_json, text)
