"""Publish the sample as two rounds in a local folder, and load round 1 back."""

import sys
from pathlib import Path

import agentnet_wm as wm

HERE = Path(__file__).parent


def main(dest: Path) -> None:
    print("The sample's screens are real. A script chose its actions and verdicts, so the labels mean nothing.\n")
    for number, batch in enumerate(sorted((HERE / "walks").glob("batch-*")), 1):
        result = wm.append(batch, dest, round=number, card=HERE / "card", progress=False)
        print(f"{batch.name} {'is now' if result.round else 'was already'} round{number} of {dest}")

    print(f"\nNewest: {wm.open_dataset(dest)}\nPinned: {wm.open_dataset(dest, revision='round1')}")
    for split, rows in wm.load_dataset(dest, revision="round1").items():
        print(f"\nround1, {split}:")
        for row in rows:
            target = row["action_target"]
            aim = f" on the {target['role']} {target['name']!r}" if target else ""
            width, height = row["after"].size
            print(f"  {row['transition_id']}: {row['action']['kind']}{aim}")
            print(f"      changed {row['changed_pixels']:,} of {width}x{height} pixels")
    print(f"\nIts card is {dest / 'README.md'}, and `agentnet-wm view {dest}` shows its screens.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-dataset"))
