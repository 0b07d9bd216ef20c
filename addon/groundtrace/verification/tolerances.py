"""Every tolerance by which a pose is compared with depth, each with its reason.

`make bench BENCH=pose_errors` measures what they catch. A share is a fraction from 0 to 1.
"""

from typing import NamedTuple

from ..labelling.masks import SAME_SURFACE as SAME_SURFACE  # the mask pass needs it too, and lies below

# --- What kind of depth an image has (depth_residuals.py) ---

ROUNDING_STEPS = 1.5  # rounding alone bends a straight row of depths by at most one step
CURVATURE_PX = 0.1  # and perspective or a curved surface by this share of a pixel's width
SMOOTH_SHARE = 0.75  # of a rendered image is that smooth; edges take up less than the rest
WIDEST_HOLE_PX = 6  # a wider gap without values may be the sky
HOLES_IN_A_ROW = 0.5  # a render has no value only where it shows the sky, so more holes mean a sensor
EXACT_SHARE = 0.9  # of a model's unoccluded pixels fit exactly, if the depth was rendered from it

# --- How far the depth may lie from a surface that it shows ---

EXACT_PX = 0.3  # in widths of a pixel: two renderers' depths for one surface differ by less
BIAS_M = 0.006  # a sensor's bias is a few millimetres,
BIAS_SHARE = 0.01  # and this share of the distance. LM-O's is well within that.
SMOOTH_BIAS_M = 0.012  # depth without noise or holes may still be a sensor's, but gets no more than this
NOISE_DEVIATIONS = 2.5  # which leave out about 1 % of a sensor's pixels
MODEL_ERROR_M = 0.002  # a model may be a simplified copy of what was rendered, and lie this far from it,
MODEL_ERROR_SHARE = 0.02  # or this share of its diagonal if that is less
GRID_SHIFT_PX = 0.5  # between the conventions for a pixel's centre
GRAZING_COSINE = 0.25  # on a steeper surface the depth changes too much within a pixel to be compared

# --- The full test, pixel by pixel (pose_check.py) ---

FEWEST_PX = 12  # fewer decide nothing
MOST_LOST_NEIGHBOURS = 2  # where a sensor loses a surface, it may still measure stray pixels on its edge
SAME_POSE_PX = 1.5  # another renderer's pixel grid moves a model by less than this
BY_CHANCE_SHARE = 0.1  # of a wrongly posed model's pixels may agree, where it cuts through its true self
# A flat part's place is found only to a pixel or two, so a better pose gets wider limits than a right one.
ROUGH_PAST_SHARE = 0.04
ROUGH_LOOSE_SHARE = 0.3


class PoseLimits(NamedTuple):
    past_share: float
    """Of a model's pixels, which the camera may see past."""
    loose_share: float
    """`RenderedSurface.loose_share` of a right pose."""
    gain: float
    """A better pose accounts for this many times the pixels."""
    refined_share: float
    """And for this share of those at which no other instance occludes it."""
    refined_px: int
    """With fewer pixels in view, some other pose always fits."""
    cover_share: float
    """Of an occluded pose's pixels, at which the model at a better pose has to be what the camera sees."""


EXACT_LIMITS = PoseLimits(
    past_share=0.005, loose_share=0.12, gain=1.1, refined_share=0.25, refined_px=FEWEST_PX, cover_share=1 / 3
)
# A sensor smears edges over several pixels, and within its tolerance one lump fits another.
SENSOR_LIMITS = PoseLimits(
    past_share=0.25, loose_share=0.4, gain=2.5, refined_share=0.75, refined_px=400, cover_share=0.0
)

# --- Whether refinement has found the object (pose_refinement.py, pose_error.py) ---

INLIER_SHARE_OF_TOLERANCE = 0.4  # a fit absorbs a sensor's bias, so its inliers get this share of the above,
INLIER_SHARE_OF_DISTANCE = 0.005  # but no less than this, which allows for the errors of camera poses
FARTHEST_M = 0.05  # a fit that has gone further is on another object,
LARGEST_TURN_DEG = 45  # and so is one that has turned further
FEWEST_INLIERS_PX = 100
LEAST_VISIBLE_SHARE = 0.55  # with less of a model's pixels on the depth, it fits its neighbours too
MOST_PAST_SHARE = 0.18  # a Kinect sees past a tenth of a thin object at its right pose
LEAST_MERIT = 0.4  # on LM-O, right fits from 30 mm away have about 0.5, and fits on a neighbour 0.15
SUPPORTING_SHARE = 0.25  # of a model's pixels lie on the depth of a view that helps to fit it
CONTRADICTING_SHARE = 0.2  # of them are seen past, by twice the tolerance, in one that shows it elsewhere
# A motion moves a surface partly along its normal, which depth shows, and partly within itself. These two
# are shares of the mean squared displacement that lie along the normal.
SYMMETRIC_BELOW = 0.008  # a cylinder of 24 facets has 0.006 about its axis
NEARLY_SYMMETRIC_BELOW = 0.15  # as a mug is
DETERMINED_FROM = 0.004
TIGHT_SHARE = 0.8  # of a right pose's residuals lie within the inliers' tolerance of their median
PROMISING_SHARE = 0.1  # of the samples, as the score of a coarse search that is worth refining
WRONG_FROM_DEG = 12  # refinement turns LM-O's published poses by up to 5 degrees

# --- The quick test, at points sampled on each mesh (sampled_pose_check.py) ---

FEWEST_SAMPLES = 6  # in view; fewer decide nothing
FITTING_SHARE = 0.12  # of the samples in view lie on the depth; over half are always on the far side
EXACT_PAST_SHARE = 0.04  # edges and thin parts put this share of the samples before something further off
SENSOR_PAST_SHARE = 0.2  # and a sensor's smeared edges this share
PAST_PENALTY = 2  # a sample that the camera sees past costs as much as this many that fit
CLOSELY_COVERED_SHARE = 0.15  # of the samples lie just behind unexplained depth, if a pose is too far away

# --- Whether a correction of many poses is right (sampled_pose_check.py, and diagnose and repair) ---

UNDOUBTED_FITTING_SHARE = 0.25  # of the tested poses fit, even where most are occluded,
UNDOUBTED_REFUTED_SHARE = 0.1  # and no more than this share of those are refuted
CORRECTION_GAIN = 1.3  # a right correction multiplies the score by this,
MANY_MENDED = 4  # or makes this many more poses fit
STILL_REFUTED_SHARE = 0.25  # of the poses that then fit, as some may be wrong for another reason
CLEAR_GAIN = 0.05  # in one image's score, to which each instance adds up to 1
CLEAR_SENSOR_GAIN = 0.2  # within a sensor's tolerance, one small model fits much like another
FEWEST_FOR_AN_ESTIMATE = 3  # with fewer poses, a fitted number can explain one wrong pose away
FEWEST_BEYOND_CHANCE = 2  # one pose that was out of view or occluded may meet a surface by chance
ASIDE_M = 0.1  # a model that fits as well this far aside has only met a wall

# --- A depth image's bias (depth_bias.py, pose_check.py, and diagnose) ---

ONE_SIDED_SHARE = 0.75  # of the instances have offsets to one side, if those are the sensor's bias
EVEN_OFFSET_SHARE = 0.2  # of a bias, by which it may vary over one model, as a median deviation
OFFSET_SPREAD_SHARE = 0.5  # the same, between the quantiles 0.2 and 0.8 of a noisy sensor's depth
LARGEST_BIAS_SHARE = 0.1  # of the distance; what lies further in front of a model is an occluder
SENSOR_SPREAD_SHARE = 0.01  # of the distance, over which a sensor's depths of one surface spread
EXACT_FACTOR_ERROR = 0.001  # an estimated depth_scale this near a round number is that number,
SENSOR_FACTOR_ERROR = 0.02  # and from a sensor's depth one this near

# --- A render against its own poses (render_verification.py, raycast_depth_check.py, outline_check.py) ---

TIED = 1e-5  # of the depth: of two surfaces that fit this equally, only the renderer knows which it showed
SNAP_PX = 1 / 128  # a rasterizer snaps vertices to half of this, which on a slope shifts the depth
LARGEST_SNAP_ERROR = 5e-3  # of the depth: that shift, on all but the last pixel of a grazing surface
FLIPPED_SHARE_OF_OUTLINE = 0.01  # snapping flips about a tenth of this share of an outline's pixels,
FLIPPED_PX = 2  # or a few of a small one's
INNER_OUTLINE_STEP_PX = 3  # a step in depth of this many pixel widths is an edge, not a slope
MISPLACED_SHARE_OF_DIAGONAL = 0.01  # a surface this far from its model is no longer that model
MISPLACED_SHARE_OF_PIXELS = 0.005  # of an instance's visible pixels may lie so far off
STRAY_PX = 3  # of an instance's recorded pixels may lie beside its posed mesh, by edge effects,
STRAY_SHARE = 0.01  # and this share of them
RAY_SLACK_PX = 0.05  # a renderer works in float32, so its ray may pass this far from the pixel's centre
RAY_SAME_SURFACE = 5 * SAME_SURFACE  # a few rays decide for a whole instance, so each gets a wider margin
LENS_SLACK_PX = 0.75  # behind a lens, a pixel shows the pinhole's nearest one: up to half a diagonal away
LENS_STEEPEST_SLOPE = 2.0  # and the surface is followed from there, which may lead past a triangle's corners
