#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "formats/jinja/jinja.hpp"
#include "formats/jinja/render.hpp"

namespace ckpt_doctor::testing {
namespace {

using FailureKind = jinja::Failure::Kind;

jinja::Rendering rendering_of(const std::string& source) {
  const jinja::Template parsed = jinja::parse(source);
  EXPECT_FALSE(parsed.error) << source;
  jinja::Budget budget;
  const auto variables = nlohmann::ordered_json::parse(R"({"tools": null, "messages": [
      {"role": "user", "content": " Hi é "}, {"role": "assistant", "content": "<think>a</think>b"}]})");
  return jinja::render(parsed.root, variables, budget);
}

std::optional<FailureKind> failure_of(const std::string& source) {
  const auto failure = rendering_of(source).failure;
  return failure ? std::optional(failure->kind) : std::nullopt;
}

// tests/reference/loaders/jinja_differential.py compares far more with jinja2 itself.
TEST(JinjaRendering, GivesWhatTransformersGives) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a\n  {% if true %}\nb\n  {% endif %}\nc\n", "a\nb\nc"},
      {"a {{- 1 -}} \n b {#- c #} {%+ if 1 %}d{% endif %}", "a1b d"},
      {"{{ none }} {{ absent }} {{ [1.0, 'a', (true,), {'k': none}] }}", "None  [1.0, 'a', (True,), {'k': None}]"},
      {"{{ -7 // 2 }} {{ -7 % 3 }} {{ 2 ** 3 ** 2 }} {{ 1 < 2 < 2 }} {{ 0 or 'x' }}", "-4 2 64 False x"},
      {"{{ messages[0].content.strip()[::-1] }}|{{ messages[-1].content.split('</think>')|last }}", "é iH|b"},
      {"{{ messages[0]|tojson }} {{ [{}, 'é']|tojson(indent=1, ensure_ascii=true) }}",
       "{\"role\": \"user\", \"content\": \" Hi é \"} [\n {},\n \"\\u00e9\"\n]"},
      {"{{ messages|selectattr('role', 'eq', 'user')|map(attribute='role')|join(',') }}", "user"},
      {"{% set n = 0 %}{% set ns = namespace(n=0) %}{% for m in messages %}{% set n = 1 %}{% set ns.n = ns.n + 1 %}"
       "{% endfor %}{{ n }}{{ ns.n }}",
       "02"},
      {"{% for i in range(5) if i != 1 %}{% if i == 2 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}"
       "{{ loop.index }}{% endfor %}",
       "13"},
      {"{% macro m(a, b=2) %}{{ caller(a + b) }}{% endmacro %}{% call(x) m(1) %}<{{ x }}>{% endcall %}", "<3>"},
      {"{% generation %}{% set s | upper %}a{% endset %}{{ s }}{% endgeneration %}{{ s }}", "A"},
      {"{{ '<' + ('&'|safe) }}", "&lt;&"},
      {"{% filter upper %}{% with %}{{ tools }}{% endwith %}{% set tools = 1 %}{% endfilter %}", ""},
      {"{{ tools }}{% filter upper %}{% with %}{{ tools }}{% endwith %}{% set tools = 1 %}{% endfilter %}", "NoneNONE"},
  };
  for (const auto& [source, wanted] : cases) {
    const jinja::Rendering rendering = rendering_of(source);
    EXPECT_FALSE(rendering.failure) << source;
    EXPECT_EQ(rendering.text, wanted) << source;
  }
}

TEST(JinjaRendering, TellsFaultsFromRefusalsAndFromWhatItCannotEvaluate) {
  EXPECT_EQ(failure_of("{{ raise_exception('no') }}"), FailureKind::refusal);
  EXPECT_EQ(failure_of("{{ messages.append(1) }}"), FailureKind::forbidden);
  EXPECT_EQ(failure_of("{{ lipsum() }}"), FailureKind::unsupported);
  for (const char* source : {"{{ absent.a }}", "{{ 'a' + none }}", "{{ 1 // 0 }}", "{% for t in tools %}{% endfor %}"})
    EXPECT_EQ(failure_of(source), FailureKind::error) << source;
}

TEST(JinjaRendering, ReachesNothingOfTheProcess) {
  for (const char* source : {"{% include '/etc/passwd' %}", "{{ ''.__class__.__mro__ }}", "{{ range.__globals__.os }}",
                             "{{ environ.HOME }}", "{{ self.__init__.a }}"}) {
    EXPECT_TRUE(failure_of(source)) << source;
  }
}

TEST(JinjaRendering, StopsAtEachLimit) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{% for a in range(9999) %}{% for b in messages * 99 %}{{ b.x|length and 1 or '' }}{% endfor %}{% endfor %}",
       "steps"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels"},
      {"{% set ns = namespace() %}{% set ns.a = [] %}{% for i in range(999) %}{% set ns.a = [ns.a] %}{% endfor %}{{ "
       "ns.a }}",
       "levels"},
      {"{{ 'a' * 9999999999 }}", "limit of"},
      {"{% set s = 'a' * 1000 %}{% for i in range(2000) %}{{ s }}{% endfor %}", "bytes in a rendered prompt"},
  };
  for (const auto& [source, limit] : cases) {
    const auto failure = rendering_of(source).failure.value_or(jinja::Failure());
    EXPECT_EQ(failure.kind, FailureKind::over_limit) << source;
    EXPECT_TRUE(has(failure.message, limit)) << failure.message;
  }
}

TEST(JinjaRendering, KnowsWhereEachPieceComesFrom) {
  const jinja::Rendering rendering = rendering_of("ab{% if 1 %}cd{% endif %}");
  EXPECT_EQ(rendering.origin_of(1), 0U);
  EXPECT_EQ(rendering.origin_of(2), 12U);
}

}  // namespace
}  // namespace ckpt_doctor::testing
