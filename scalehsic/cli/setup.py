"""Commands that set a project up."""

import shutil
from pathlib import Path

import click

from scalehsic.cli.process import as_process
from scalehsic.errors import InputError


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a starter workflow and cluster profiles. No file is overwritten."""
    with as_process({}):
        package = Path(__file__).parents[1]
        # A wheel carries the examples inside the package, and a checkout beside it.
        examples = package / "examples" if (package / "examples").is_dir() else package.parent
        profiles = [path for path in sorted((examples / "cluster").rglob("*")) if path.is_file()]
        copies = {examples / "workflows" / "quickstart.yaml": folder / "workflow.yaml"}
        copies |= {path: folder / path.relative_to(examples) for path in profiles}
        for source, target in copies.items():
            click.echo(f"{'kept ' if target.exists() else 'wrote'} {target}")
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
        click.echo(f"\nNext: scalehsic run {folder / 'workflow.yaml'}")


@click.command("compile")
def compile_loops() -> None:
    """Compile every loop for this processor now, so that no later command waits for it."""
    with as_process({}):
        from scalehsic.engine.limits import cores
        from scalehsic.native.ahead import compile_all

        click.echo(f"{compile_all(cores())} loops are compiled.")


@click.command()
def schema() -> None:
    """Print the JSON Schema of workflow files."""
    from scalehsic.workflow.schema import as_text, json_schema

    click.echo(as_text(json_schema()))


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def certificate(file: Path) -> None:
    """Make the TLS key that a scheduler, its workers and its clients share."""
    with as_process({}):
        from scalehsic.engine.clusters import tls

        if file.exists():
            raise InputError(f"{file} exists. Remove it first if no cluster is using it.")
        tls.write_certificate(tls.new_security(), file)
        click.echo(f"Wrote {file}. It is good for a year. Whoever can read it can use the cluster.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    For bash, add this to ~/.bashrc: eval "$(scalehsic completion bash)"
    """
    from click.shell_completion import shell_complete

    root = context.find_root().command
    shell_complete(root, {}, "scalehsic", "_SCALEHSIC_COMPLETE", f"{shell}_source")


COMMANDS = (init, compile_loops, schema, certificate, completion)
