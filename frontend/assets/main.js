/** Every page is complete without script. These modules add live updates, hover and zoom. */

import "./widgets.js";
import "./zone.js";
import "./live.js";
import "./poll.js";
import "./gestures.js";
import "./legend.js";
import "./notes.js";
import "./export.js";
import "./sections.js";
import "./duration.js";
