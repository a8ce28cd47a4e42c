"""`jtvm cache`."""

from __future__ import annotations

from jtvm.cli.arguments import Commands, Options, add_command, add_commands, add_json
from jtvm.cli.output import bytes_text, counted, one_line, print_facts, print_json
from jtvm.runtime.cache_upkeep import CacheUsage, cache_usage, clear_cache
from jtvm.settings import flags
from jtvm.tuner.database import database_path


def add_to(commands: Commands) -> None:
    group = add_command(
        commands,
        "cache",
        "Inspect or empty the cache of compiled kernels. JTVM_HOME names its folder.",
        "\njtvm cache info\njtvm cache clear",
    )
    actions = add_commands(group)
    info = add_command(
        actions,
        "info",
        "Show where the cache is, its size and its limit.",
        "\njtvm cache info\njtvm cache info --json",
        _info,
    )
    add_json(info)
    clear = add_command(
        actions,
        "clear",
        "Remove the compiled kernels. They are built again when needed. The schedule database "
        "stays.",
        "\njtvm cache clear",
        _clear,
    )
    add_json(clear)


def _info(options: Options) -> None:
    usage, database = cache_usage(), database_path()
    limit = flags.cache_size_limit if flags.cache_size_limit >= 0 else None
    if options.json:
        print_json(_usage_json(usage) | {"limit": limit, "database": str(database)})
    else:
        print_facts(
            {
                "path": usage.path,
                "kernels": usage.files,
                "size": bytes_text(usage.bytes),
                "limit": "none" if limit is None else bytes_text(limit),
                "database": database,
            }
        )


def _clear(options: Options) -> None:
    usage = clear_cache()
    if options.json:
        print_json(_usage_json(usage))
    else:
        removed = f"{counted(usage.files, 'kernel')} ({bytes_text(usage.bytes)})"
        print(f"Removed {removed} from {one_line(usage.path)}.")


def _usage_json(usage: CacheUsage) -> dict[str, object]:
    return {"path": str(usage.path), "kernels": usage.files, "bytes": usage.bytes}
