// The quick way to other sizes gives just what build() gives, and a prepared range needs nothing more.
#include "compile/family.h"

#include "compile/random_draws.h"
#include "compile/recorder.h"
#include "search/table.h"
#include "text/batch.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;

struct Resizing : Station {
  Resizing(std::string_view target, Problem first, BuildOptions how = {})
      : Station(target), layer(std::move(first)), options(std::move(how)) {}

  // The tiling, the workspace and every launch; or the refusal.
  template <class Make>
  std::string report(Make make) {
    recorder->launches.clear();
    try {
      const LayerFamily::Member member = make();
      const Executable& executable = member.executable ? *member.executable : member.relative->executable;
      quick += member.executable ? 1 : 0;
      return format("{} {}{}", to_string(member.relative->choice.candidate.tiling),
                    executable.workspace_bytes(), recorder->launches);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
      return error.what();
    }
  }

  std::string resized(const Sizes& sizes) {
    return report([&] { return family.at(sizes); });
  }
  std::string built(const Sizes& sizes) {
    return report([&] { return LayerFamily::Member{LayerSizes(layer), make(sizes)}; });
  }

  std::shared_ptr<const Built> make(const Sizes& sizes) const {
    return std::make_shared<const Built>(build(cache, with_src_sizes(layer, sizes), options));
  }

  Problem layer;
  BuildOptions options;
  LayerFamily family{cache, layer,   Sizing(layer),
                     {},    options, [this](const Sizes& sizes) { return make(sizes); }};
  int quick = 0;
};

class Families : public testing::TestWithParam<const char*> {};

TEST_P(Families, GiveWhatBuildingWould) {
  int quick = 0, all = 0;
  const auto property = [&] {
    const Problem layer = one_in(2) ? draw_fused_problem() : draw_problem();
    Resizing resizing(GetParam(), layer, {.search = draw_options()});
    RC_LOG() << to_string(layer) << "\n";
    Sizes first = src_sizes(layer);
    first[0] += pick<int64_t>({0, 0, 4, 40});
    for (size_t dim = 2; dim < first.size(); dim++) first[dim] += pick<int64_t>({0, 16, 70, 500});
    for (int i = 0; i < 12; i++) {
      Sizes sizes = first;
      for (size_t dim = 0; dim < sizes.size(); dim++)
        sizes[dim] += dim == 1 || one_in(2) ? 0 : pick<int64_t>({1, 2, 8, 16});
      RC_LOG() << join(sizes, "x") << "\n";
      const std::string resized = resizing.resized(sizes);
      RC_ASSERT(resized == resizing.built(sizes));
    }
    quick += resizing.quick;
    all += 12;
  };
  EXPECT_TRUE(check_draws(property, 40));
  EXPECT_GT(quick, all / 20);
}

INSTANTIATE_TEST_SUITE_P(Targets, Families, testing::Values("sm_90a", "avx2"),
                         [](const auto& info) { return std::string(info.param); });

TEST(Family, ATablesEntryServesItsBucketAndItsOwnSizesFirst) {
  const auto layer = [](int length) {
    return parse_case(format("--wtag=oiw mb1ic16oc16_iw{}kw3pw1", length)).problem;
  };
  const std::string shorter = "blocks=w,oc/loop=kw,ic", longer = "blocks=oc,w/loop=kw,ic";
  const auto table = std::make_shared<Table>();
  table->add("recorder", "avx2", layer(300), 1, shorter);
  table->add("recorder", "avx2", layer(900), 1, longer);
  Resizing resizing("avx2", layer(500), {.table = table});
  const auto tiling_at = [&](int64_t length) {
    return to_string(resizing.family.at({1, 16, length}).relative->choice.candidate.tiling);
  };
  EXPECT_EQ(tiling_at(500), shorter);
  EXPECT_EQ(tiling_at(900), longer);
  EXPECT_EQ(tiling_at(908), shorter);
  EXPECT_EQ(resizing.family.at({1, 16, 5000}).relative->choice.candidate.origin, Origin::Model);
}

TEST(Family, APreparedRangeCompilesNothingMoreAndKnowsItsLargestWorkspace) {
  Resizing resizing(
      "sm_90a", parse_case("--dt=bf16 --stag=ncw --dtag=ncw --dir=bwd_w mb1ic64oc64_iw99kw3sw2pw1").problem);
  const int64_t promised = resizing.family.prepare({{1, 64, 40}, {2, 64, 1500}});
  const int printed = resizing.recorder->printed;
  int64_t largest = 0;
  for (int64_t batch = 1; batch <= 2; batch++) {
    for (int64_t length = 40; length <= 1500; length++)
      largest = std::max(largest, resizing.make({batch, 64, length})->executable.workspace_bytes());
  }
  EXPECT_EQ(resizing.recorder->printed, printed);
  EXPECT_EQ(promised, largest);
  EXPECT_GT(largest, 0);
}

}  // namespace
}  // namespace convjit
