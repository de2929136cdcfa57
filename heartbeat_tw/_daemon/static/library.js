// Preact and htm, which status.html has loaded. Their licences are beside them.

export const { render } = preact;
export const { useEffect, useLayoutEffect, useMemo, useRef, useState } = preactHooks;
export const html = htm.bind(preact.h);
