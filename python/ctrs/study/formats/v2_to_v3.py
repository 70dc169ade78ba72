"""Migration from version 2 to version 3. The version 3 reader validates the result."""

from ctrs.study.formats import v2, v3

# Altering the table in place preserves the user's indexes and views.
SCHEMA_CHANGES = [
    "ALTER TABLE runs ADD COLUMN start_time REAL",
    "ALTER TABLE runs ADD COLUMN duration REAL",
    v3.SCHEMA[-1],
]


def migrate_setting(old: v2.Setting) -> v3.Setting:
    space = v3.Space(**old["space"], constraints=[])
    return v3.Setting(space=space, form=old["form"], costs=old["costs"])


def migrate_saved_state(old: v2.Saved) -> v3.Saved:
    return v3.Saved(
        setting=migrate_setting(old["setting"]),
        budget=old["budget"],
        objectives=list(old["objectives"]),
        named=old["named"],
        constraints=old["constraints"],
        seed=old["seed"],
        model=old["model"],
        runs=[v3.Row(*row, start_time=None, duration=None) for row in old["runs"]],
    )
