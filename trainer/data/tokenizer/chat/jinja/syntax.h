// The syntax tree of a template.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/io/json.h"

namespace weft::trainer::jinja {

struct Expression {
  enum class Kind : uint8_t {
    kLiteral,
    kVariable,     // name
    kBlock,        // What the body of the statement prints.
    kList,         // [a, b]
    kTuple,        // (a, b)
    kDict,         // {a: b, c: d}
    kAttribute,    // a.name
    kItem,         // a[b]
    kSlice,        // a[b:c:d]
    kCall,         // a(b, c)
    kSpread,       // *a or **a among arguments, by its name
    kFilter,       // a | name(b, c)
    kTest,         // a is name(b, c)
    kArithmetic,   // a name b
    kComparison,   // a names[0] b names[1] c
    kNot,          // not a
    kAnd,          // a and b
    kOr,           // a or b
    kConditional,  // a if b else c, where c is optional
  };

  Kind kind = Kind::kLiteral;
  std::string name;
  std::vector<Expression> operands;  // a, b, c and so on.
  std::vector<std::string> names;    // In a call, the keywords of the last operands.
  Json literal;
};

struct Statement {
  enum class Kind : uint8_t {
    kPrint,       // {{ value }}, text, and `filter` blocks
    kSet,         // set target = value
    kIf,          // if value: body; else: otherwise
    kFor,         // for target in value if condition: body; else: otherwise
    kMacro,       // macro name(parameters): body
    kCall,        // call(parameters) value: body
    kScope,       // with: body
    kGeneration,  // generation: body
    kBreak,
    kContinue,
  };

  struct Parameter {
    std::string name;
    std::vector<Expression> fallback;  // None or one.
  };

  Kind kind = Kind::kPrint;
  int line = 0;
  Expression value;
  Expression target;                  // A variable, an attribute, or a tuple of targets.
  std::vector<Expression> condition;  // None or one.
  std::vector<Parameter> parameters;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Template = std::vector<Statement>;

}  // namespace weft::trainer::jinja
