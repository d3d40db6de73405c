"""The live review notices an edit to a submitted file."""


async def test_edit_to_a_submitted_file_stops_signing(harness, visit):
    (harness.root / "app.py").write_bytes(b"original\n")
    mission_id = harness.create_submitted_mission({"app.py": b"original\n"})
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("+ original", "✓ GO")
        (harness.root / "app.py").write_bytes(b"edited\n")
        await ui.wait_for_text("SIGNING STOPPED", "app.py differs")
