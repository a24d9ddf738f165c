import js from "@eslint/js";
import globals from "globals";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML|srcdoc|write)$/";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${MARKUP}]`, message: "Names must stay text." },
        {
          selector: "ImportDefaultSpecifier, ImportNamespaceSpecifier",
          message: "The modules are joined into one scope, so import by name.",
        },
      ],
    },
  },
  {
    files: ["tests/workloads/*.js"],
    languageOptions: { sourceType: "commonjs", globals: globals.node },
  },
];
