"use strict";

const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  configs.recommended,
  { files: ["src/**"], languageOptions: { sourceType: "module", globals: globals.browser } },
  { ignores: ["src/**"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  // These hand functions to the browser that they drive.
  { files: ["tests/http/**"], languageOptions: { globals: globals.browser } },
];
