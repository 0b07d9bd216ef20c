"""A Blender window on a virtual screen, worked with a real pointer and keyboard."""

import os
import subprocess
import time

import numpy as np
from PIL import ImageGrab

from support.paths import CHECKOUT
from ui.remote import MODULE, Blender, wait_until

WIDTH, HEIGHT = 1400, 1050
OWN_BLENDER = os.environ.get("GROUNDTRACE_GUI_BLENDER")
PREFIX = [] if OWN_BLENDER else ["sh", CHECKOUT / "scripts" / "blender-root.sh"]
BLENDER = [*PREFIX, OWN_BLENDER or "blender", "--offline-mode"]

_found_at = {}  # where a search starts, as each step waits for a redraw in software

_SET_UP = f"""
    import contextlib
    window = bpy.context.window_manager.windows[0]
    area = next(area for area in window.screen.areas if area.type == "VIEW_3D")
    area.spaces.active.show_region_ui = True
    sidebar, view = (next(r for r in area.regions if r.type == kind) for kind in ("UI", "WINDOW"))
    settings, jobs = bpy.context.window_manager.groundtrace, sys.modules["{MODULE}.frontends.blender.jobs"]

    def under_pointer():
        with bpy.context.temp_override(window=window, area=area, region=sidebar):
            if bpy.ops.ui.copy_python_command_button.poll():
                bpy.ops.ui.copy_python_command_button()
                return bpy.context.window_manager.clipboard
        return ""

    class Pointer(bpy.types.Operator):
        bl_idname, bl_label, at = "wm.test_pointer", "", None

        def invoke(self, context, event):
            Pointer.at = event.mouse_x, event.mouse_y
            return {{"CANCELLED"}}

    def pointer():
        with bpy.context.temp_override(window=window):
            bpy.ops.wm.test_pointer("INVOKE_DEFAULT")
        return Pointer.at

    bpy.utils.register_class(Pointer)
"""

_POINT_ON_SCREEN = """
    from bpy_extras.view3d_utils import location_3d_to_region_2d
    x, y = location_3d_to_region_2d(view, area.spaces.active.region_3d, point)
    view.x + round(x), view.y + round(y)
"""

_ON_SCREEN = """
    from bpy_extras.view3d_utils import location_3d_to_region_2d
    obj, space = window.scene.objects[name], area.spaces.active.region_3d
    eye = space.view_matrix.inverted().translation
    centres = [obj.matrix_world @ face.center for face in obj.data.polygons]
    nearest = min(centres, key=lambda centre: (centre - eye).length)
    x, y = location_3d_to_region_2d(view, space, nearest)
    view.x + int(x), view.y + int(y)
"""


def start_screen():
    """Returns Xvfb's process and the name of its display."""
    command = [
        *PREFIX,
        "Xvfb",
        "-displayfd",
        "1",
        "-noreset",
        "-nolisten",
        "tcp",
        "-screen",
        "0",
        f"{WIDTH}x{HEIGHT}x24",
    ]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    number = process.stdout.readline().strip()
    assert number, "Xvfb did not start"
    return process, f":{number}"


class Window(Blender):
    def __init__(self, folder, profile, display):
        self.display = display
        self.inputs = 0
        """The clicks and key presses so far."""
        geometry = ["--window-geometry", "0", "0", str(WIDTH), str(HEIGHT)]
        super().__init__([*BLENDER, *geometry, "--python"], folder, profile, ["--"], DISPLAY=display)

    def open_tab(self):
        self.run(_SET_UP)
        wait_until(
            lambda: self.run("not sidebar.is_property_readonly('active_panel_category')"), "the sidebar"
        )
        self.run("sidebar.active_panel_category = 'groundtrace'; area.tag_redraw()")

    def xdotool(self, *arguments):
        self.inputs += arguments[0] in ("click", "key")
        command = [*PREFIX, "xdotool", *map(str, arguments)]
        subprocess.run(command, env=os.environ | {"DISPLAY": self.display}, check=True)

    def settle(self):
        """Between two answers, Blender handles its events and draws."""
        for _ in range(3):
            self.run("None")

    def move_to(self, x, y):
        """In Blender's coordinates, which count from the bottom."""
        self.xdotool("mousemove", x, self.run("window.height") - 1 - y)
        wait_until(lambda: np.abs(np.subtract(self.run("pointer()"), (x, y))).max() <= 1, "the pointer")
        self.settle()

    def point_at(self, operator, across=0.6, given=""):
        """Blender does not say where a button is, so the pointer tries row after row until it is on it."""
        self.settle()
        left, bottom, width, height = self.run("sidebar.x, sidebar.y, sidebar.width, sidebar.height")
        likely = _found_at.get(operator, next(reversed(_found_at.values()), bottom + height - 300))
        for y in sorted(range(bottom + height - 42, bottom, -18), key=lambda y: abs(y - likely)):
            self.move_to(left + int(width * across), y)
            found = self.run("under_pointer()")
            if f"groundtrace.{operator}(" in found and given in found:
                _found_at[operator] = y
                return
        raise AssertionError(f"the sidebar has no button for {operator}")

    def click(self, operator, **where):
        self.point_at(operator, **where)
        self.xdotool("click", 1)
        self.settle()

    def switch_to(self, mode):
        """Clicks one of the three buttons at the sidebar's top."""
        left, bottom, width, height = self.run("sidebar.x, sidebar.y, sidebar.width, sidebar.height")
        place = ("CREATE", "LABEL", "CHECK").index(mode)
        self.move_to(left + int(width * (0.2 + 0.27 * place)), bottom + height - 20)
        self.xdotool("click", 1)
        wait_until(lambda: self.run("settings.mode") == mode, mode)

    def click_at(self, point):
        """Clicks where a point of the world shows."""
        self.move_to(*self.run(_POINT_ON_SCREEN, point=list(point)))
        self.xdotool("click", 1)
        self.settle()

    def choose_from_menu(self, number):
        """Takes an entry of a menu that has just opened, by Blender's number key for it."""
        self.settle()
        self.press(str(number))

    def orbit(self, right, up):
        self.move_to(400, 500)
        self.xdotool("mousedown", 2)
        self.settle()
        self.xdotool("mousemove_relative", "--", right, -up)
        self.settle()
        self.xdotool("mouseup", 2)

    def click_on(self, name):
        """Selects an object in the viewport, by a click on the middle of one of its faces."""
        self.move_to(*self.run(_ON_SCREEN, name=name))
        self.xdotool("click", 1)
        wait_until(lambda: self.run("getattr(window.view_layer.objects.active, 'name', '')") == name, name)

    def type(self, *keys):
        for key in keys:
            self.press(key)

    def press(self, key):
        self.xdotool("key", key)
        self.settle()

    def choose(self, dataset, output="", mode="CHECK"):
        if mode:
            self.switch_to(mode)
        self.run("settings.dataset, settings.output = dataset, output", dataset=dataset, output=output)
        wait_until(lambda: self.run("jobs.contents() is not None"), "the dataset's contents")

    def picture(self, name):
        """Also saved in the test's folder."""
        self.run("area.tag_redraw()")
        self.settle()
        time.sleep(0.3)  # the X server shows a frame a moment after Blender has drawn it
        picture = ImageGrab.grab(xdisplay=self.display)
        picture.save(self.folder / f"{name}.png")
        return picture
