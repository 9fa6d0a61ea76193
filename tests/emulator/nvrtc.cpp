// The stand-in NVRTC. It compiles a kernel's source with the host compiler, and keeps the result on disk.
#include "cubin.h"

#include <nvrtc.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <mutex>
#include <spawn.h>
#include <sstream>
#include <string>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier,cert-dcl*): NVRTC's name.
    std::string source, name, log, cubin;
};

namespace {

using std::string;

constexpr int USUAL_VERSION = 1300; // 100 x major + minor

string read_file(const string &path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

string without_line_comments(string source) {
    for (size_t at = 0; (at = source.find("//", at)) != string::npos;) source.erase(at, source.find('\n', at) - at);
    return source;
}

// The position of the parenthesis that closes the one at `open`.
size_t closing(const string &text, size_t open) {
    int depth = 0;
    for (size_t at = open; at < text.size(); at++)
        if ((depth += (text[at] == '(') - (text[at] == ')')) == 0) return at;
    return text.size();
}

// An Entry for each `__global__ [__launch_bounds__(...)] void NAME(`.
string entries_for(const string &source) {
    const string text = without_line_comments(source);
    const auto word_before = [&](size_t end) {
        const size_t begin = text.find_last_of(" \n", end - 1) + 1;
        return text.substr(begin, end - begin);
    };
    std::ostringstream entries;
    for (size_t at = 0;
         (at = text.find("__global__", at)) != string::npos && (at = text.find('(', at)) != string::npos;) {
        string bounds = "()";
        if (word_before(at) == "__launch_bounds__") {
            const size_t close = closing(text, at);
            bounds = text.substr(at, close + 1 - at);
            at = text.find('(', close);
        }
        const string name = word_before(at);
        entries << "\nextern \"C\" __attribute__((visibility(\"default\"))) const emulator::Entry "
                << emulator::ENTRY_PREFIX << name << " = emulator::entry<" << name << ">" << bounds << ";";
    }
    return entries.str();
}

std::vector<string> compiler_command() {
    std::vector<string> command = {HOST_COMPILER,
                                   "-std=c++17",
                                   "-O1",
                                   "-g1",
                                   "-w",
                                   "-pipe",
                                   "-shared",
                                   "-fPIC",
                                   "-fvisibility=hidden",
                                   "-fno-exceptions",
                                   "-fno-strict-aliasing",
                                   "-fno-math-errno",
                                   "-fsanitize=alignment",
                                   "-fsanitize-undefined-trap-on-error",
                                   "-nostdinc",
                                   "-nostdlib",
                                   "-include",
                                   string(KERNEL_HEADERS) + "/arch.h"};
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma")) command.emplace_back("-mfma");
#endif
    return command;
}

bool run(const std::vector<string> &command, const string &log_path) {
    std::vector<char *> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); i++) arguments[i] = const_cast<char *>(command[i].c_str());
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
    pid_t child;
    const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) return false;
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status == 0;
}

// Processes race to build the same kernel, so each works under a name of its own and renames what it made.
bool build(const string &text, const string &stem, string &log) {
    static std::atomic<int> builds;
    const string own = stem + "." + std::to_string(getpid()) + "." + std::to_string(builds++);
    const string source = stem + ".cpp", log_path = own + ".log";
    mkdir(KERNEL_CACHE, 0777);
    std::ofstream(own) << text;
    rename(own.c_str(), source.c_str());

    std::vector<string> command = compiler_command();
    command.insert(command.end(), {source, "-o", own, DRIVER_LIBRARY});
    const bool built = run(command, log_path) && rename(own.c_str(), (stem + ".so").c_str()) == 0;
    if (!built) log = read_file(log_path) + "emulator: " + HOST_COMPILER + " could not compile " + source + "\n";
    unlink(log_path.c_str());
    return built;
}

string stem_for(const string &text) {
    string inputs = text;
    for (const string &argument : compiler_command()) inputs += argument;
    for (const char *header : {"/arch.h", "/builtins.h", "/instructions.h"})
        inputs += read_file(string(KERNEL_HEADERS) + header);
    return string(KERNEL_CACHE) + "/" + std::to_string(std::hash<string>()(inputs));
}

// Logs a compile's start and end in the file that BSM_EMULATOR_TRACE names. With BSM_EMULATOR_TOGETHER, compiles also
// wait a while for each other in groups of that many, so that a test sees whether they can run at once.
class CompileTrace {
  public:
    CompileTrace(const string &source, int option_count, const char *const *options)
        : subject(std::to_string(std::hash<string>()(source)) + " " + (option_count ? options[0] : "")) {
        static std::mutex lock;
        static std::condition_variable one_started;
        static long started;
        const char *together = getenv("BSM_EMULATOR_TOGETHER");
        const long group = together ? std::max(strtol(together, nullptr, 10), 1L) : 1;
        std::unique_lock<std::mutex> held(lock);
        log("start");
        if (!together) return;
        const long wanted = (started++ / group + 1) * group;
        one_started.notify_all();
        one_started.wait_for(held, std::chrono::seconds(20), [&] { return started >= wanted; });
    }
    ~CompileTrace() { log("end"); }

  private:
    void log(const char *event) const {
        if (const char *path = getenv("BSM_EMULATOR_TRACE"))
            std::ofstream(path, std::ios::app) << string(event) + " " + subject + "\n";
    }
    string subject;
};

nvrtcResult give_size(nvrtcProgram program, string _nvrtcProgram::*field, size_t *size) {
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    *size = (program->*field).size() + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult give_text(nvrtcProgram program, string _nvrtcProgram::*field, char *to) {
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    memcpy(to, (program->*field).c_str(), (program->*field).size() + 1);
    return NVRTC_SUCCESS;
}

} // namespace

nvrtcResult nvrtcVersion(int *major, int *minor) {
    const char *chosen = getenv("BSM_EMULATOR_NVRTC");
    const int version = chosen && *chosen ? int(strtol(chosen, nullptr, 10)) : USUAL_VERSION;
    *major = version / 100;
    *minor = version % 100;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                               const char *const *, const char *const *) {
    if (!program || !source || header_count) return NVRTC_ERROR_INVALID_INPUT;
    *program = new _nvrtcProgram{source, name ? name : "default_program", {}, {}};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    const CompileTrace trace(program->source, option_count, options);
    const char *rejected = getenv("BSM_EMULATOR_REJECT");
    if (rejected && *rejected && program->source.find(rejected) != string::npos) {
        program->log = program->name + ": error: the source contains \"" + rejected + "\" (BSM_EMULATOR_REJECT)\n";
        return NVRTC_ERROR_COMPILATION;
    }
    const string text = program->source + entries_for(program->source) + "\n";
    const string stem = stem_for(text), library = stem + ".so";
    if (access(library.c_str(), R_OK) != 0 && !build(text, stem, program->log)) return NVRTC_ERROR_COMPILATION;
    program->cubin = string(emulator::CUBIN_MARK) + library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t *size) { return give_size(p, &_nvrtcProgram::log, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char *log) { return give_text(p, &_nvrtcProgram::log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t *size) { return give_size(p, &_nvrtcProgram::cubin, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char *cubin) { return give_text(p, &_nvrtcProgram::cubin, cubin); }

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    if (!program || !*program) return NVRTC_ERROR_INVALID_PROGRAM;
    delete *program;
    *program = nullptr;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    switch (result) {
    case NVRTC_SUCCESS:
        return "NVRTC_SUCCESS";
    case NVRTC_ERROR_INVALID_INPUT:
        return "NVRTC_ERROR_INVALID_INPUT";
    case NVRTC_ERROR_INVALID_PROGRAM:
        return "NVRTC_ERROR_INVALID_PROGRAM";
    case NVRTC_ERROR_COMPILATION:
        return "NVRTC_ERROR_COMPILATION";
    default:
        return "NVRTC_ERROR unknown";
    }
}
