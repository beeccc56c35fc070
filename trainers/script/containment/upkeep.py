"""What a node does for itself: it checks that it can keep code apart, and cleans its cache."""

import pwd
import subprocess
from contextlib import closing
from pathlib import Path

from depthsweep.trainers.script.containment.cached_folder import CachedFolder, remove_unused
from depthsweep.trainers.script.containment.os_user import SYSTEM_PATH
from depthsweep.trainers.script.node_settings import NodeSettings

SWEEP_SECONDS, ENVIRONMENT_SECONDS = 3600.0, 14 * 86_400.0
"""How long each is kept after its last use."""


def clean_cache(node: NodeSettings) -> None:
    remove_unused(node.sweeps_dir, SWEEP_SECONDS, node.sweep_uids)
    remove_unused(node.environments_dir, ENVIRONMENT_SECONDS, node.build_uids)


def why_not_separable(node: NodeSettings, secret_files: list[Path]) -> str | None:
    """Tries what a trial would. None if all is well, or if the node is not meant to separate."""
    if not node.sweep_uids or not node.build_uids:
        return None
    for account in pwd.getpwall():
        if node.sweep_uids.start <= account.pw_uid < node.build_uids.stop:
            return f"the id {account.pw_uid} is {account.pw_name}'s"
    try:
        with closing(CachedFolder(node.sweeps_dir, "check", node.sweep_uids)) as folder:

            def holds(*test: str | Path) -> bool:
                assert folder.user
                command = folder.user.command(["test", *map(str, test)])
                done = subprocess.run(command, env=SYSTEM_PATH, capture_output=True, text=True)
                if done.stderr:
                    raise OSError(done.stderr.strip())
                return not done.returncode

            if not holds("-x", folder.path):
                return (
                    f"other users cannot enter {node.sweeps_dir.parent}; set DEPTHSWEEP_CACHE_DIR"
                )
            if not holds("-r", __file__):
                return f"other users cannot read {__file__}; install depthsweep elsewhere"
            exposed = next((file for file in secret_files if holds("-r", file)), None)
            return f"other users can read {exposed}" if exposed else None
    except OSError as error:
        return f"it takes Linux, setpriv, and root or the rights to change users: {error}"
