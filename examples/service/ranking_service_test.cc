#include "ranking_service.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <list>
#include <thread>

#include "doppio/limits.h"
#include "doppio/net_file.h"

namespace {

using doppio::Tensor;
using doppio::Text;

doppio::Predictor LoadRanker(uint32_t seed) {
  doppio::NetSpec init = doppio::ReadNet(EXAMPLE_DIR "/ranker_init.pbtxt");
  init.random_seed = seed;
  return doppio::Predictor(doppio::MakeModel(init, doppio::ReadNet(EXAMPLE_DIR "/ranker.pbtxt")));
}

std::string Request(int id) {
  return Text(R"({"candidates": [{"dense": [1,0,0,0,0,0,0,0,0,0,0,0,0], "history": [3, )", id,
              R"(], "item": []}]})");
}

float DirectScore(const doppio::Predictor& model, int id) {
  return model
      .Run({{"dense", Tensor::From<float>({1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, {1, 13})},
            {"history_ids", Tensor::From<int32_t>({3, id}, {2})},
            {"history_lengths", Tensor::From<int32_t>({2}, {1})},
            {"item_ids", Tensor(doppio::DType::kInt32, {0})},
            {"item_lengths", Tensor::From<int32_t>({0}, {1})}})
      .at("scores")
      .values<float>()[0];
}

class RunningService {
 public:
  RunningService(const doppio::Predictor& model, std::chrono::milliseconds time_limit)
      : service(model, time_limit), port_(service.server().bind_to_any_port("127.0.0.1")) {
    service.server().set_keep_alive_timeout(3600);
    thread_ = std::thread([this] { service.server().listen_after_bind(); });
  }
  ~RunningService() {
    service.server().stop();
    thread_.join();
  }

  // The status and the body.
  std::pair<int, std::string> Post(const std::string& body) const {
    const httplib::Result result =
        httplib::Client("127.0.0.1", port_).Post("/rank", body, "application/json");
    return result ? std::pair(result->status, result->body) : std::pair(0, std::string());
  }

  int port() const { return port_; }

  RankingService service;

 private:
  int port_;
  std::thread thread_;
};

TEST(RankingServiceTest, GivesEachClientItsOwnAnswerWhileTheModelIsReplaced) {
  const doppio::Predictor models[] = {LoadRanker(1), LoadRanker(2)};
  ASSERT_NE(DirectScore(models[0], 1), DirectScore(models[0], 2));
  RunningService running(models[0], std::chrono::hours(1));
  // The HTTP library makes static tables on first use, behind guards that TSan cannot see.
  EXPECT_EQ(running.Post(Request(0)).first, 200);
  std::vector<std::thread> clients;
  for (int client = 0; client < 6; ++client) {
    clients.emplace_back([&, client] {
      for (int id = client * 25; id < (client + 1) * 25; ++id) {
        if (id % 10 == 0) running.service.Replace(models[id / 10 % 2]);
        const std::string body = running.Post(Request(id)).second;
        float score = -1;
        ASSERT_EQ(std::sscanf(body.c_str(), R"({"scores":[%f]})", &score), 1) << body;
        EXPECT_TRUE(score == DirectScore(models[0], id) || score == DirectScore(models[1], id));
      }
    });
  }
  for (std::thread& client : clients) client.join();
}

TEST(RankingServiceTest, RefusesBadRequestsAndGoesOn) {
  const RunningService running(LoadRanker(1), std::chrono::hours(1));
  const auto [status, body] = running.Post(Request(10000));
  EXPECT_EQ(status, 400);
  EXPECT_NE(body.find("10000"), std::string::npos) << body;
  EXPECT_EQ(body.find("pbtxt"), std::string::npos) << body;
  EXPECT_EQ(running.Post("{\"candidates\": [\xff").first, 400);
  EXPECT_EQ(running.Post(R"({"candidates": [{"dense": [1]}]})").first, 400);
  EXPECT_EQ(running.Post(R"({"candidates": []})").second, R"({"scores":[]})");
}

TEST(RankingServiceTest, GivesUpAtTheTimeLimit) {
  EXPECT_EQ(RunningService(LoadRanker(1), std::chrono::milliseconds(0)).Post(Request(1)).first,
            504);
}

TEST(RankingServiceTest, TellsItsOwnFailuresFromTheClients) {
  RunningService running(LoadRanker(1), std::chrono::hours(1));
  const doppio::MemoryLimits limits = doppio::GetMemoryLimits();
  doppio::SetMemoryLimits({limits.tensor_bytes, doppio::MemoryInUse() + 1});
  EXPECT_EQ(running.Post(Request(1)).first, 503);
  doppio::SetMemoryLimits(limits);

  running.service.Replace(doppio::Predictor::Load(
      EXAMPLE_DIR "/ranker_init.pbtxt", EXAMPLE_DIR "/ranker.pbtxt", {.outputs = {"logits"}}));
  EXPECT_EQ(running.Post(Request(1)).first, 500);
}

TEST(RankingServiceTest, IdleConnectionsDoNotHoldUpOthers) {
  const RunningService running(LoadRanker(1), std::chrono::hours(1));
  std::list<httplib::Client> idle;
  for (size_t i = 0; i < CPPHTTPLIB_THREAD_POOL_COUNT + 4; ++i) {
    httplib::Client& client = idle.emplace_back("127.0.0.1", running.port());
    client.set_keep_alive(true);
    const httplib::Result result = client.Post("/rank", Request(1), "application/json");
    ASSERT_TRUE(result && result->status == 200) << i;
  }
}

TEST(RankingServiceTest, LimitsChunkedBodiesToo) {
  const RunningService running(LoadRanker(1), std::chrono::hours(1));
  const auto post = [&](size_t spaces) {
    const std::string body = std::string(spaces, ' ') + Request(1);
    const auto chunks = [&](size_t /*offset*/, httplib::DataSink& sink) {
      sink.write(body.data(), body.size());
      sink.done();
      return true;
    };
    const httplib::Result result =
        httplib::Client("127.0.0.1", running.port()).Post("/rank", chunks, "application/json");
    return result ? result->status : 0;
  };
  EXPECT_EQ(post(100), 200);
  EXPECT_EQ(post(1 << 20), 413);
}

TEST(RankingServiceTest, ASecondCopyCannotTakeThePort) {
  const RunningService running(LoadRanker(1), std::chrono::hours(1));
  ASSERT_EQ(running.Post(Request(1)).first, 200);
  RankingService second(LoadRanker(1), std::chrono::hours(1));
  EXPECT_FALSE(second.server().bind_to_port("127.0.0.1", running.port()));
}

}  // namespace
