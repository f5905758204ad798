// The offline report, whose data is inside its page.
"use strict";

const showReport = (data) => mount(() => comparisonView(data));
