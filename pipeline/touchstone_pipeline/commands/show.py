import click


@click.command()
@click.argument("name", required=False)
@click.option("--resolved", is_flag=True, help="Merge in what it extends. NAME may be a recipe's file.")
def command(name: str | None, resolved: bool) -> None:
    """Print a built-in recipe, cluster profile or study. Without NAME, list them."""
    import json
    from typing import get_args

    import yaml

    from touchstone_core.errors import UserError, did_you_mean
    from touchstone_pipeline.config.files import ConfigKind, built_in, find_config, read_config
    from touchstone_pipeline.packaged import CONFIGS

    kinds = {each: kind for kind in get_args(ConfigKind) for each in built_in(kind)}
    if name is None:
        click.echo("\n".join(f"{kind}: {', '.join(built_in(kind))}" for kind in get_args(ConfigKind)))
    elif resolved:
        kind = kinds.get(name, "recipes")
        # By way of JSON, which forgets the classes of dictionaries.
        values = json.loads(json.dumps(read_config(find_config(name, kind), kind), default=str))
        click.echo(yaml.safe_dump(values, allow_unicode=True, sort_keys=False), nl=False)
    elif name in kinds:
        click.echo((CONFIGS / kinds[name] / f"{name}.yaml").read_text(encoding="utf-8"), nl=False)
    else:
        raise UserError(f"No built-in config is named '{name}'. {did_you_mean(name, list(kinds))}")
