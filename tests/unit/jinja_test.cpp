#include "formats/jinja/jinja.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "base/wording.hpp"

namespace ckpt_doctor::jinja {
namespace {

std::string error_in(std::string_view source) {
  const auto error = parse(source).error;
  return error ? line_and_column(source, error->offset) + ": " + error->message : "";
}

TEST(Jinja, TakesTheTagsThatTransformersAdds) {
  EXPECT_EQ(error_in("{% for m in ms %}{% generation %}{{ m }}{% endgeneration %}{% break %}{% endfor %}"), "");
  EXPECT_EQ(error_in("{{ {'a': {'b': 1}} }}{% raw %}{% if {% endraw %}{# {{ #}"), "");
}

TEST(Jinja, PlacesAnErrorByLineAndLetter) {
  EXPECT_EQ(error_in("é\né{{ a b }}"), "line 2, column 7: expected `}}`, and found `b`");
  EXPECT_EQ(error_in("{% if a %}\n{% for b in c %}{% endif %}"),
            "line 2, column 20: `endif` does not belong to the open `for`");
  EXPECT_EQ(error_in("a\n{% if b %}"), "line 2, column 4: this `if` has no `endif`");
  EXPECT_EQ(error_in("{{ 'a }}"), "line 1, column 4: this quote is never closed");
  EXPECT_EQ(error_in("{% do a.append(1) %}"), "line 1, column 4: there is no tag `do`");
  EXPECT_EQ(error_in("{% break %}"), "line 1, column 4: `break` is outside a loop");
}

TEST(Jinja, AFilterInABranchIsLookedUpOnlyWhenReached) {
  const Template parsed = parse("{{ a | now }}{% if a %}{{ a | later }}{% endif %}{{ a | inline if a }}");
  std::vector<bool> deferred;
  for (const Use& use : parsed.uses) deferred.push_back(use.is_deferred);
  EXPECT_THAT(deferred, ::testing::ElementsAre(false, true, true));
}

TEST(Jinja, RefusesToNestWithoutEnd) {
  EXPECT_THROW(parse("{{" + std::string(10'000, '(')), FormatError);
  EXPECT_THROW(parse(std::string(2 << 20, 'a')), FormatError);
}

}  // namespace
}  // namespace ckpt_doctor::jinja
