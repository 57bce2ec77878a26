import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "fuzz/"] },
  js.configs.recommended,
  { files: ["frontend/**/*.js"], languageOptions: { globals: globals.browser } },
  // Tests run in Node and hand callbacks to the page.
  { files: ["tests/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
