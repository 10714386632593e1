import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["vendor"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": ["error", { destructuring: "all" }] } },
  {
    files: ["src/**"],
    languageOptions: { globals: { ...globals.browser, d3: "readonly" } },
    // Text from a trace must never be read as HTML.
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "html"].map((property) => ({ property })),
      ],
    },
  },
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
